#!/usr/bin/env bash
# Usage: optimise.sh 'TRAINING ARGUMENTS' CLANG_ARGUMENTS...
# Builds ./plain, then ./autofdo from its profile, then ./bolted from the profile of that.
set -euo pipefail
read -ra training <<<"$1"
shift
build=(clang -O2 -gdwarf-4 -fdebug-info-for-profiling -Wl,--emit-relocs "$@")

profile() {
  hwtrace record --timing none -- "./$1" "${training[@]}" >/dev/null
  hwtrace profile --strict --format "$2" -o "$1.profile"
}

"${build[@]}" -o plain
profile plain autofdo
"${build[@]}" -fprofile-sample-use=plain.profile -Rpass=sample-profile -o autofdo 2>clang.log
profile autofdo bolt
/usr/lib/llvm-19/bin/perf2bolt autofdo --pa -p autofdo.profile -o autofdo.fdata >bolt.log
llvm-bolt-19 autofdo -data autofdo.fdata -o bolted -reorder-blocks=ext-tsp \
  -reorder-functions=cdsort -split-functions -dyno-stats >>bolt.log
