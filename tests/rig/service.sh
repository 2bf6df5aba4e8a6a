# The second boot: nobody starts the service.
config=/etc/hiproto-edge/hiproto-edge.toml
events=/var/log/hiproto-edge/events.jsonl
show() { systemctl show --value --property "$1" hiproto-edge; }
shows() { show "$1" | grep -q "$2"; }
logged() { journalctl --boot --unit hiproto-edge "${@:2}" | grep -q "$1"; }

next_event '"release":1,.*detections'
pid=$(show MainPID)
[ "$(stat -c %U /proc/"$pid")" = hiproto-edge ]
wait_for shows StatusText 'on cpu; cam0 . fps'
chroot /host ffmpeg -v error -rtsp_transport tcp -analyzeduration 0 -fpsprobesize 0 -i rtsp://127.0.0.1:8554/cam0 -frames:v 1 -c png -f image2pipe - >seen.png
GST_REGISTRY=$(echo /var/lib/hiproto-edge/.cache/gstreamer-1.0/*.bin) hiproto-edge doctor

echo 'devise = "van-12"' >>$config
if systemctl reload hiproto-edge; then false; fi
sed -i s/devise/device/ $config
systemctl reload hiproto-edge
next_event van-12

unplug
wait_for shows StatusText 'cam0 is lost'
logged 'trying again' --priority warning..warning
sleep 25
plug_in
next_event detections
[ "$(show MainPID)" = "$pid" ]

# PTRACE_SEIZE and PTRACE_INTERRUPT hold one thread, and leave the others running.
thread=$(grep -lx detect /proc/"$pid"/task/*/comm | cut -d / -f 5)
perl -e '$t = 0 + shift; syscall(101, $_, $t, 0, 0) == 0 or die $! for 0x4206, 0x4207; 1 while waitpid($t, 0x40000000) > 0' "$thread" &
wait_for logged 'Watchdog timeout'
wait_for shows NRestarts 1
next_event detections

# vivid's test card is white at the left, which makes this one crash.
hiproto-edge model install later-site --key keys/release.pub
wait_for logged 'crashed 2 times' --priority err
next_event '"release":1,.*detections'

dpkg --purge hiproto-edge
[ ! -e $config ] && ! systemctl is-active hiproto-edge
