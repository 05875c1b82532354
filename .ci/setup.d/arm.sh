# shellcheck shell=bash
# An aarch64 Python under emulation stands in for a Raspberry Pi, and systemd's own checker reads the device's unit.
debian_install qemu-user-static systemd
python3 tools/scripts/install_arm.py "$CI_TOOLS/arm"
export EDGEFED_ARM_PYTHON="$CI_TOOLS/arm/python"
