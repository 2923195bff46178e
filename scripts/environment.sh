# Shared by `demo` and `test`: virtual environments in the checkout, filled on first use.
ROOT="$(cd "$(dirname "${BASH_SOURCE[0]}")" && cd -P .. && pwd)"
VENV="$ROOT/.venv"

# fill FOLDER STAMP PIP_ARGUMENTS...: install, unless that was done for these very requirements.
fill() {
    local folder="$1" stamp="$1/.filled-$2" wanted
    wanted="$(cat "$ROOT/pyproject.toml" "$ROOT/scripts/constraints.txt" | cksum)"
    [ -f "$stamp" ] && [ "$(cat "$stamp")" = "$wanted" ] && return
    echo "Installing into $folder, which takes a few minutes the first time" >&2
    [ -x "$folder/bin/python" ] || "${PYTHON:-python3}" -m venv "$folder"
    "$folder/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check \
        --constraint "$ROOT/scripts/constraints.txt" "${@:3}"
    echo "$wanted" > "$stamp"
}
