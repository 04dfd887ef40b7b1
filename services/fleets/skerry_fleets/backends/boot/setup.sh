# Makes the machine fit for jobs: `setup.sh USER`. Our key is let in last, so that the gateway never
# enrols a machine that is half set up. A step that fails shows as the host's own problem then.
user=$1
home=/home/$user
export DEBIAN_FRONTEND=noninteractive

has() { command -v "$1" >/dev/null; }

fetch() {
    for pause in 5 20 0; do
        apt-get update -q && apt-get -o DPkg::Lock::Timeout=180 install -qy "$@" && return
        sleep $pause
    done
    return 1
}

add_nvidia_toolkit() {
    site=https://nvidia.github.io/libnvidia-container
    key=/usr/share/keyrings/nvidia-container-toolkit.asc
    curl -fsSL --retry 3 -m 60 -o $key $site/gpgkey &&
        echo "deb [signed-by=$key] $site/stable/deb/\$(ARCH) /" \
            >/etc/apt/sources.list.d/nvidia-container-toolkit.list &&
        fetch nvidia-container-toolkit &&
        nvidia-ctk runtime configure --runtime=docker &&
        systemctl restart docker
}

# The gateway keeps trying to log in meanwhile, and must not be shut out for that.
systemctl disable --now sshguard.service
# An upgrade of the driver would break the jobs that are running.
systemctl disable --now apt-daily.timer apt-daily-upgrade.timer
has docker || fetch docker.io git python3-venv
if has nvidia-smi && ! has nvidia-ctk; then add_nvidia_toolkit; fi

useradd --create-home --home-dir "$home" --shell /bin/bash --password '*' "$user"
usermod --append --groups docker "$user"
# Or jobs would lose their shared memory whenever the gateway's session ends.
loginctl enable-linger "$user"
install -d -m 700 -o "$user" "$home/.ssh" "$home/.skerry"
if [ -e /opt/skerry/spot-notice.json ]; then
    install -m 644 /opt/skerry/spot-notice.json "$home/.skerry/"
fi
install -m 600 -o "$user" /opt/skerry/authorized_keys "$home/.ssh/"
