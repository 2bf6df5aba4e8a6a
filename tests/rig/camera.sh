# Runs in the virtual machine. Plays each FORMAT.raw into vivid's output, which is looped to
# /dev/video0, and keeps what the daemon says about it in FORMAT.jsonl.
source settings.sh

wait_for() {
    for _ in $(seq 600); do
        "$@" && return
        sleep 0.2
    done
    echo "gave up waiting for: $*"
    return 1
}

has_lines() {
    [ "$(grep -c "$3" "$2" 2>/dev/null)" -ge "$1" ] 2>/dev/null
}

start_daemon() {
    "$daemon" --camera /dev/video0 --rtsp off --events "$1" &
    daemon_pid=$!
}

v4l2-ctl -d /dev/video0 --set-input 3 --set-ctrl loop_video=1,osd_text_mode=2
v4l2-ctl -d /dev/video1 --set-output 1

for raw in *.raw; do
    format=${raw%.raw}
    v4l2-ctl -d /dev/video0 --set-fmt-video "width=1280,height=720,pixelformat=$format"
    v4l2-ctl -d /dev/video1 --set-fmt-video-out "width=1280,height=720,pixelformat=$format,colorspace=rec709"
    cp "$raw" /tmp/picture
    v4l2-ctl -d /dev/video1 --silent --stream-out-mmap --stream-from /tmp/picture --stream-loop 2>/dev/null &
    player=$!
    start_daemon "$format.jsonl"
    wait_for has_lines 2 "$format.jsonl" '"detections":\[{'
    kill -TERM $daemon_pid
    wait $daemon_pid
    kill $player
    wait $player || true
done

# The camera is pulled out while in use, and plugged in again.
start_daemon replug.jsonl
wait_for has_lines 1 replug.jsonl detections
v4l2-ctl -d /dev/video0 --set-ctrl disconnect=1
wait_for has_lines 1 replug.jsonl '"status":"lost"'
echo vivid.0 >/sys/bus/platform/drivers/vivid/unbind
echo vivid.0 >/sys/bus/platform/drivers/vivid/bind
came_back() { sed -n '/"status":"lost"/,$p' replug.jsonl | grep -q '"width":1280,"height":720.*detections' && tail -n 1 replug.jsonl | grep -q detections; }
sleep 5
wait_for came_back
kill -TERM $daemon_pid
wait $daemon_pid
