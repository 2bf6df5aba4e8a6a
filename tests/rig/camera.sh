# Plays pictures into vivid's output, which is looped to /dev/video0,
# and keeps what the daemon says about each in a .jsonl file of the same name.

# Emulation is slow: most of the camera's 60 frames a second are left out.
set_up_camera() {
    v4l2-ctl -d /dev/video0 --set-input 3 --set-ctrl loop_video=1,osd_text_mode=2,percentage_of_dropped_buffers=90
    v4l2-ctl -d /dev/video1 --set-output 1
}

# start FILE FORMAT [FLAG...]
start() {
    v4l2-ctl -d /dev/video0 --set-fmt-video "width=1280,height=720,pixelformat=$2"
    v4l2-ctl -d /dev/video1 --set-fmt-video-out "width=1280,height=720,pixelformat=$2,colorspace=rec709"
    cp "$1" /tmp/picture
    v4l2-ctl -d /dev/video1 --silent --stream-out-mmap --stream-from /tmp/picture --stream-loop 2>/dev/null &
    player_pid=$!
    events=${1%.*}.jsonl
    "$daemon" --config still.toml --precision fp32 --rtsp off --events "$events" "${@:3}" &
    daemon_pid=$!
    wait_for last_line_has '"person"'
}

stop() {
    kill -TERM $daemon_pid
    wait $daemon_pid
    kill $player_pid 2>/dev/null || true
    wait $player_pid || true
}

echo 'camera = { source = "/dev/video0", frozen_seconds = 0 }' >still.toml
set_up_camera
start whole.yuyv YUYV
stop

play() {
    for raw; do
        start "$raw" "${raw%.raw}" --model small.onnx
        stop
    done
}
play ?[!M]??.raw

# These have a buffer for each plane.
rmmod vivid
insmod /vivid.ko multiplanar=2
set_up_camera
play ?M??.raw
