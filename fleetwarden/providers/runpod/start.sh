# A pod's first process. It never ends by itself, since RunPod would start it again without end.
# shellcheck shell=sh disable=SC2154
PATH=$PATH:/usr/sbin:/sbin
trap 'exit 143' TERM

install_sshd() {
    if command -v apt-get; then
        apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends openssh-server
    elif command -v apk; then
        apk add openssh-server
    else
        dnf install -y openssh-server
    fi
}

# The script's files say which steps of the startup are done, so they stay with the download.
if [ "$fw_volume" ] && [ "$fw_state" ] && [ ! -e "$fw_state" ]; then
    mkdir -p "$fw_volume/.fleetwarden" "${fw_state%/*}"
    ln -s "$fw_volume/.fleetwarden" "$fw_state"
fi

start_sshd() {
    command -v sshd >/dev/null || install_sshd
    mkdir -p /run/sshd && (umask 077 && printf %s "$fw_host_key" >/run/fleetwarden_host_key) &&
        "$(command -v sshd)" -h /run/fleetwarden_host_key -p 22 -o PermitRootLogin=prohibit-password \
            -o AllowTcpForwarding=yes -o PasswordAuthentication=no -o KbdInteractiveAuthentication=no
}

# Before the workload, which may want the package manager too, and should never run unseen.
until start_sshd; do
    echo "ERROR: no sshd can be started. The image must run as root, and have sshd or a package manager"
    sleep 60 &
    wait $!
done

(eval "$fw_onstart")
# Waiting also reaps orphans, which is a first process's duty.
while :; do
    sleep 86400 &
    wait $!
done
