# Runs in the virtual machine, before each script.
source settings.sh
# Looking through the plugins again would take minutes here.
export GST_REGISTRY_UPDATE=no
trap 'echo "failed at line $LINENO: $BASH_COMMAND"' ERR

wait_for() {
    local deadline=$((SECONDS + 240))
    until "$@"; do
        [ $SECONDS -lt $deadline ] || { echo "gave up waiting for: $*"; return 1; }
        sleep 0.2
    done
}

last_line_has() {
    tail -n 1 "$events" 2>/dev/null | grep -q "$1"
}

from_now() { from=$(($(stat -c %s "$events" 2>/dev/null || echo 0) + 1)); }
has_come() { tail -c +$from "$events" 2>/dev/null | grep -q "$1"; }
next_event() {
    from_now
    wait_for has_come "$1"
}

unplug() { echo vivid.0 >/sys/bus/platform/drivers/vivid/unbind; }
plug_in() { echo vivid.0 >/sys/bus/platform/drivers/vivid/bind; }
