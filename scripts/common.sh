# shellcheck shell=bash
# Shared by the scripts that source it: the checkout, the tools' folder, and timed stages.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
cache=${XDG_CACHE_HOME:-$HOME/.cache}
tools=$cache/rmr-tools
export PATH=$tools:$PATH:/usr/sbin:/sbin

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# package_release1 DIR FORMAT... builds the packages of release 1, as version 1.0.0, with that
# release's own script. It shares the commit, the source folder and its lock with internal/rig.
package_release1() (
	commit=$(grep -oP 'Release1 = "\K\w+' "$root/internal/rig/revision.go")
	dir=$cache/rmr-revisions/$commit
	mkdir -p "$dir"
	exec 9<"$dir"
	flock 9
	if [[ ! -d $dir/src ]]; then
		git -C "$root" cat-file -e "$commit" || die "release 1 is not in this history; work in a full git clone"
		mkdir -p "$dir/src.partial"
		git -C "$root" archive "$commit" | tar -x -C "$dir/src.partial"
		mv "$dir/src.partial" "$dir/src"
	fi
	exec 9<&-
	GOWORK=off GOFLAGS=-buildvcs=false "$dir/src/scripts/package" -o "$1" -v 1.0.0 "${@:2}"
)

# run_stages runs the function stage_NAME for each NAME, in the checkout. It goes on after a
# failure, prints the time of each, and exits. Do not call it in a condition: that turns off set -e.
run_stages() {
	local name start status verdict report='' failed=0
	cd "$root" || exit
	for name; do
		declare -F "stage_$name" >/dev/null || { usage >&2; exit 2; }
	done
	trap 'exit 130' INT
	set +e
	for name; do
		echo "=== $name"
		start=$SECONDS
		(set -e; "stage_$name")
		status=$? verdict=ok
		((status == 0)) || verdict=FAILED failed=$((failed + 1))
		report+=$(printf '%-12s %-6s %5d s' "$name" "$verdict" $((SECONDS - start)))$'\n'
	done
	printf '\n%s%-19s %5d s\nstages: %d passed, %d failed\n' "$report" total "$SECONDS" $(($# - failed)) "$failed"
	exit $((failed > 0))
}
