#!/usr/bin/env bash
# Compiles the library, the sample app and the stand-ins into the given folder, fetching tools as needed.
set -euo pipefail
shopt -s globstar
bridge=$(cd "$(dirname "$0")/.." && pwd)
"$bridge/jvm/fetch.sh" "$1"
cd "$1"
rm -rf library keyboard standins chaquopy
mkdir library keyboard standins chaquopy

compile() { javac -J-XX:TieredStopAtLevel=1 -encoding UTF-8 "$@"; }
# Only android.jar's classes are visible here, the java.* ones too.
for_android() {
  compile -source 8 -target 8 -bootclasspath android.jar:lambdas/java.base -Xlint:all,-options,-classfile -Werror "$@"
}

compile -d standins "$bridge"/jvm/standins/**/*.java
cp -r standins/com chaquopy/
library=$bridge/edgefed/src/main/java/org/edgefed
if grep -l 'import \(android\|com\.chaquo\)' "$library"/core/*.java >&2; then
  echo "These must run on any JVM, so they may not use Android or Chaquopy" >&2
  exit 1
fi
for_android -cp ort/classes:chaquopy -d library "$library"/**/*.java
for_android -cp library -d keyboard "$bridge"/keyboard/src/main/java/**/*.java

# aapt checks each attribute of the manifests and resources. Gradle would add the package and drop the provider.
for module in edgefed keyboard; do
  main=$bridge/$module/src/main resources=()
  [ ! -d "$main/res" ] || resources=(-S "$main/res")
  sed -e "s/<manifest /<manifest package=\"org.edgefed.$module\" /" -e '/<provider/,/tools:node="remove"/d' \
    "$main/AndroidManifest.xml" >AndroidManifest.xml
  aapt package -f -M AndroidManifest.xml "${resources[@]}" -I android.jar -F "$module-resources.apk"
done
