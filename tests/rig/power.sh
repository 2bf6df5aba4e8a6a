# Each boot looks at what the last power cut left, completes that update, and is cut off in the next.
events=/tmp/events.jsonl
start() {
    "$daemon" --camera "$camera" --rtsp off --http off --state-dir "$1" --config van.toml --events $events 2>>log &
    pid=$!
}
install() { "$daemon" model install "sites/$1" --key keys/release.pub --state-dir "${2:-/disk}"; }
is_proven() { "$daemon" model status --state-dir /disk | grep -q "^active: release $1,.*stable$"; }

if [ "$boot" = 1 ]; then
    mkdir /small
    mount -t tmpfs -o size=6m tmpfs /small
    install 1 /small
    start /small
    next_event '"release":1,'
    if install 2 /small 2>full-disk; then false; fi
    next_event '"release":1,'
    kill $pid
    wait $pid
    rm $events
fi

start /disk
wait_for last_line_has detections
head -n 1 $events >>first-events.jsonl
install "$boot"
wait_for is_proven "$boot"
[ "$boot" != "$last_boot" ] || exit 0

# The cut comes a moment after the store's folder has changed a given number of times.
echo 0 >exit-status
install $((boot + 1)) &
installer=$!
# Builtins only: starting a program here would take longer than the changes do.
list() { files=(/disk/models/{*,*/*}); }
list
while seen="${files[*]}" && [ "$changes" -gt 0 ] && kill -0 $installer 2>/dev/null; do
    list
    [ "${files[*]}" = "$seen" ] || changes=$((changes - 1))
done
echo b >/proc/sysrq-trigger
