#!/usr/bin/env bash
# scaling_test.sh PROGRAM DOC MOST_RANKS: the doc's table, up to that many ranks, is what the program prints.
set -euo pipefail
counted=$("$1" "$3")
# The heading's first field counts as 0.
documented=$(awk -F '|' -v most="$3" 'NF > 9 && $2 + 0 <= most' "$2")
diff <(echo "$documented") <(echo "$counted")
