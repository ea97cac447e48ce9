#!/usr/bin/env bash
# Does what the README tells a new user to: installs, builds its program with pkg-config alone, and runs it.
# Usage: install_test.sh SOURCE_FOLDER BUILD_FOLDER
set -euo pipefail
unset LD_LIBRARY_PATH # Meson points it at the build folder.
source_folder=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# shellcheck disable=SC2016 # The backquotes are Markdown's.
sed -n '/^```cpp$/,/^```$/{/^```/!p}' "$source_folder/README.md" > "$scratch/quickstart.cpp"
diff "$source_folder/examples/quickstart.cpp" "$scratch/quickstart.cpp"

meson install -C "$2" --no-rebuild --quiet --destdir "$scratch/root"
package=$(find "$scratch/root" -name tutti.pc)
prefix=$scratch/root$(pkg-config --variable=prefix "$package")
read -ra flags <<< "$(pkg-config --define-variable=prefix="$prefix" --cflags --libs "$package")"
cd "$scratch"
g++ -std=c++20 -Wall -Wextra -Werror quickstart.cpp "${flags[@]}" -o quickstart
"$prefix/bin/tutti" run -n 3 ./quickstart | sort > output
diff - output << 'END'
rank 0 of 3 put in 1 and got the sum 6
rank 1 of 3 put in 2 and got the sum 6
rank 2 of 3 put in 3 and got the sum 6
END
