#!/usr/bin/env bash
# scaling_test.sh PROGRAM DOC MOST_RANKS: the doc has the table that the program prints, up to that many ranks.
set -euo pipefail
counted=$("$1" "$3")
columns=$(awk -F '|' '{ print NF; exit }' <<< "$counted")
# The heading's first field counts as 0.
documented=$(awk -F '|' -v most="$3" -v columns="$columns" 'NF == columns && $2 + 0 <= most' "$2")
diff <(echo "$documented") <(echo "$counted")
