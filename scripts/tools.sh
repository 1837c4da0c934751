# Sourced by scripts/test, with $root set: gets the real programs that tests run against.
# They are unpacked under .tools/, so this needs no root, installs nothing and starts no service.

tools=$root/.tools
export PATH="$PATH:$tools/bin"

have() {
    for program; do
        command -v "$program" >/dev/null || return 1
    done
}

# Usage: expose PREFIX PROGRAM... Puts each on PATH, with the libraries that came with it, if it runs here.
expose() {
    prefix=$1
    shift
    libraries=
    for directory in "$prefix"/usr/lib/*-linux-* "$prefix"/lib/*-linux-*; do
        [ ! -d "$directory" ] || libraries=$libraries${libraries:+:}$directory
    done
    for program; do
        for path in "$prefix"/usr/bin "$prefix"/usr/sbin "$prefix"/bin "$prefix"/sbin; do
            path=$path/$program
            [ -x "$path" ] || continue
            LD_LIBRARY_PATH=$libraries "$path" --version || LD_LIBRARY_PATH=$libraries "$path" -V || continue
            printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "$libraries" "$path" >"$tools/bin/$program"
            chmod +x "$tools/bin/$program"
            break
        done
    done
    have "$@"
}

private_apt() {
    apt-get -q -y -o Dir::State::Lists="$tools/apt/lists" -o Dir::Cache="$tools/apt" \
        -o Debug::NoLocking=true -o Acquire::http::Timeout=30 "$@"
}

# Unpacks the packages, and those of their dependencies that this machine lacks.
from_debian() {
    have apt-get dpkg || return 1
    mkdir -p "$tools/apt/lists/partial" "$tools/apt/archives/partial"
    private_apt update
    private_apt install --download-only --reinstall --no-install-recommends "$@" || return 1
    for package in "$tools"/apt/archives/*.deb; do
        dpkg -x "$package" "$tools/debian" && rm "$package" || return 1
    done
}

from_conda_forge() {
    have micromamba && micromamba create -y -q -p "$tools/conda/$1" --override-channels -c conda-forge "$1"
}

# Usage: provide "PROGRAMS" "DEBIAN PACKAGES" [CONDA PACKAGE]. Fails if a program is still missing.
provide() {
    have $1 && return
    echo "Getting $1 into $tools ..." >&2
    mkdir -p "$tools/bin"
    {
        from_debian $2 && expose "$tools/debian" $1 && return
        [ -n "${3:-}" ] && from_conda_forge "$3" && expose "$tools/conda/$3" $1
    } >>"$tools/log" 2>&1
}

provide_podman() {
    provide "podman conmon runc" "podman conmon runc"
}

# Debian keeps its programs off the PATH, and the tests know where.
provide_postgresql() {
    have initdb && return
    for initdb in /usr/lib/postgresql/*/bin/initdb "$tools"/debian/usr/lib/postgresql/*/bin/initdb; do
        [ ! -x "$initdb" ] || return 0
    done
    echo "Getting PostgreSQL into $tools ..." >&2
    mkdir -p "$tools"
    newest=$(apt-cache depends postgresql 2>/dev/null | sed -n 's/.*Depends: postgresql-\([0-9][0-9]*\)$/\1/p')
    from_debian postgresql ${newest:+"postgresql-$newest" "postgresql-client-$newest"} >>"$tools/log" 2>&1
}
