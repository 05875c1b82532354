# shellcheck shell=bash
# The pages are tested in a real browser.
debian_install chromium chromium-driver
