# shellcheck shell=bash
# The tests of replicas start PostgreSQL, SeaweedFS and nginx themselves, on loopback.
debian_install postgresql nginx-light
if ! command -v weed >/dev/null; then
  [ -x "$CI_TOOLS/seaweedfs/bin/weed" ] ||
    micromamba create -y -q -p "$CI_TOOLS/seaweedfs" --override-channels -c conda-forge 'seaweedfs>=4.18,<5'
  export PATH="$PATH:$CI_TOOLS/seaweedfs/bin"
fi
