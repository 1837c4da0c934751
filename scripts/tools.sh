# Sourced by scripts/test, with $root set: gets the real programs that tests run against.
# They are unpacked under .tools/, so this needs no root, installs nothing and starts no service.

tools=$root/.tools
export PATH="$tools/first:$PATH:$tools/bin"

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

# Debian 12's CRIU does not start on recent kernels. Debian 13's runs anywhere, through the loader that comes with it.
provide_criu() {
    have criu && criu check >/dev/null 2>&1 && return
    have apt-get dpkg || return 1
    echo "Getting CRIU into $tools ..." >&2
    mkdir -p "$tools/bin"
    unpack_criu "$tools/criu" >>"$tools/log" 2>&1 || return 1
    loader=$(ls "$tools"/criu/usr/lib/*-linux-*/ld-linux-*.so.*)
    printf '#!/bin/sh\nexec "%s" --library-path "%s" "%s" "$@"\n' "$loader" "$(dirname "$loader")" \
        "$tools/criu/usr/sbin/criu" >"$tools/criu/criu"
    mkdir -p "$tools/first" && chmod +x "$tools/criu/criu" && ln -sf ../criu/criu "$tools/first/criu"
    hash -r
    criu check >>"$tools/log" 2>&1
}

# Usage: unpack_criu DIRECTORY. With all that it depends on.
unpack_criu() {
    mkdir -p "$1/apt/lists/partial" "$1/apt/archives/partial"
    echo "deb ${DEBIAN_MIRROR:-http://deb.debian.org/debian} trixie main" >"$1/apt/sources.list"
    : >"$1/apt/status"
    for step in update "install --download-only --no-install-recommends criu"; do
        private_apt -o Dir::State::Lists="$1/apt/lists" -o Dir::Cache="$1/apt" -o Dir::State::Status="$1/apt/status" \
            -o Dir::Etc::SourceList="$1/apt/sources.list" -o Dir::Etc::SourceParts=- $step || return 1
    done
    for package in "$1"/apt/archives/criu_*.deb "$1"/apt/archives/lib*.deb; do
        dpkg -x "$package" "$1" || return 1
    done
    rm -r "$1/apt"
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

# Debian's launcher names a fixed path, so the unpacked browser gets one of its own. It draws no text without a font.
provide_chromium() {
    have chromium || have chromium-headless-shell && return
    echo "Getting Chromium into $tools ..." >&2
    mkdir -p "$tools/bin"
    from_debian chromium-headless-shell fonts-dejavu-core >>"$tools/log" 2>&1 || return 1
    cat >"$tools/fonts.conf" <<END
<fontconfig>
  <include ignore_missing="yes">/etc/fonts/fonts.conf</include>
  <dir>$tools/debian/usr/share/fonts</dir>
  <cachedir>$tools/font-cache</cachedir>
</fontconfig>
END
    launcher=$tools/debian/usr/bin/chromium-headless-shell
    printf '#!/bin/sh\nFONTCONFIG_FILE="%s" LD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "$tools/fonts.conf" \
        "\$LD_LIBRARY_PATH:$(echo "$tools"/debian/usr/lib/*-linux-*/pulseaudio)" \
        "$tools/debian/usr/lib/chromium/chromium-headless-shell" >"$launcher"
    expose "$tools/debian" chromium-headless-shell >>"$tools/log" 2>&1
}
