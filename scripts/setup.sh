# Sourced by the scripts beside it, with $root set: makes the virtual environment and puts it on PATH.

venv=$root/.venv
# Tests and benchmarks start hundreds of processes, and an installed package has its bytecode.
unset PYTHONDONTWRITEBYTECODE
# Nor may they pick up this machine's own mesh.
export MESHCTL_CONFIG=

die() {
    echo "error: $*" >&2
    exit 1
}

is_new_enough() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

find_python() {
    for candidate in ${PYTHON:-python3 python python3.14 python3.13 python3.12 python3.11}; do
        if is_new_enough "$candidate"; then
            echo "$candidate"
            return
        fi
    done
    found=$("${PYTHON:-python3}" --version 2>/dev/null) || found=none
    die "meshctl needs Python 3.11 or later (found: $found). Install one, or name it with PYTHON=/path/to/python."
}

make_venv() {
    if [ -x "$venv/bin/pip" ]; then
        is_new_enough "$venv/bin/python" || die "$venv has no working Python 3.11 or later. Remove it and try again."
        return
    fi
    python=$(find_python) || exit 1
    "$python" -m venv "$venv" || die "could not make $venv. On Debian and Ubuntu, install python3-venv."
}

# Usage: use_venv [EXTRA]. Installs again only when pyproject.toml has changed.
use_venv() {
    make_venv
    stamp=$venv/installed${1:+-$1}
    wanted=$(cat "$root/pyproject.toml")
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing meshctl and what it needs into $venv ..." >&2
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$root${1:+[$1]}" >&2 ||
            die "pip could not install meshctl; its reason is above."
        # An extra brings the plain installation with it.
        printf '%s\n' "$wanted" | tee "$venv/installed" >"$stamp"
    fi
    export PATH="$venv/bin:$PATH"
}
