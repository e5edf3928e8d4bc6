//go:build guest

package guest

import "testing"

// testCallFilter calls cachestat, which systemd's groups may lack, under the storage
// daemon's filter. A filter that lets it pass leaves it to the kernel to refuse the descriptor.
func testCallFilter(t *testing.T) {
	const cachestat = 451
	sh(t, `echo 'syscall(%d, -1, 0, 0, 0); print $!' >/run/filter.pl
		{
			echo '[Service]'
			systemctl cat %s | grep ^SystemCall
			printf '%%s\n' Type=oneshot StandardOutput=file:/run/filter.out 'ExecStart=perl /run/filter.pl'
		} >/run/systemd/system/filter.service
		systemctl start filter`, cachestat, stordUnit)
	equal(t, "answer to cachestat", read(t, "/run/filter.out"), "Bad file descriptor")
}
