//go:build linux

package agent

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mayfly-fleet/mayfly/jobs"
)

const passwdFile, groupFile = "/etc/passwd", "/etc/group"

// The columns of those files. Both begin with a name, a password and an id.
const (
	nameColumn    = 0
	idColumn      = 2
	groupColumn   = 3 // of passwd
	membersColumn = 3 // of group
	homeColumn    = 5
	shellColumn   = 6
)

var errUnknownUser = errors.New("the sandbox has no user")

// account is a user of the sandbox.
type account struct {
	unchecked bool // see [livewire.FileRequest]
	syscall.Credential
	name, home, shell string
}

// table is one of those files. It is read for each use, since steps add users.
type table [][]string

func readTable(name string) (t table) {
	text, _ := os.ReadFile(name) // without it there are only numbers
	for line := range strings.Lines(string(text)) {
		row := make([]string, shellColumn+1)
		copy(row, strings.Split(strings.TrimSpace(line), ":"))
		if _, ok := parseID(row[idColumn]); ok {
			t = append(t, row)
		}
	}
	return t
}

// find returns the row with a name, or else with that id, or nil.
func (t table) find(key string) []string {
	for _, column := range []int{nameColumn, idColumn} {
		if at := slices.IndexFunc(t, func(row []string) bool { return row[column] == key }); at >= 0 {
			return t[at]
		}
	}
	return nil
}

// id returns the number that a name stands for. Any number stands for itself.
func (t table) id(key string) (uint32, bool) {
	if row := t.find(key); row != nil {
		key = row[idColumn]
	} else if key == "root" {
		key = "0"
	}
	return parseID(key)
}

// name returns the name of an id, or else its number.
func (t table) name(id uint32) string {
	number := strconv.FormatUint(uint64(id), 10)
	if row := t.find(number); row != nil {
		return row[nameColumn]
	}
	return number
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return uint32(id), err == nil
}

// lookUp takes USER or USER:GROUP, each a name or a number.
func lookUp(spec string) (*account, error) {
	name, group, hasGroup := strings.Cut(cmp.Or(spec, jobs.DefaultUser), ":")
	users, groups := readTable(passwdFile), readTable(groupFile)
	uid, known := users.id(name)
	user := &account{Credential: syscall.Credential{Uid: uid, Gid: uid}, name: name, home: "/", shell: "/bin/sh"}
	if row := users.find(name); row != nil {
		user.name, user.home, user.shell = row[nameColumn], cmp.Or(row[homeColumn], user.home), cmp.Or(row[shellColumn], user.shell)
		group = cmp.Or(group, row[groupColumn])
	}
	if known && (hasGroup || group != "") {
		user.Gid, known = groups.id(group)
	}
	if !known {
		return nil, fmt.Errorf("%w %q", errUnknownUser, cmp.Or(spec, name))
	}
	user.Groups = []uint32{user.Gid}
	for _, row := range groups {
		if gid, _ := parseID(row[idColumn]); gid != user.Gid && slices.Contains(strings.Split(row[membersColumn], ","), user.name) {
			user.Groups = append(user.Groups, gid)
		}
	}
	return user, nil
}

// addDefaultUser returns the account that steps run as, which it makes if the image has none.
func addDefaultUser() (*account, error) {
	users, groups := readTable(passwdFile), readTable(groupFile)
	if users.find(jobs.DefaultUser) == nil {
		id := 1000
		for users.find(strconv.Itoa(id)) != nil || groups.find(strconv.Itoa(id)) != nil {
			id++
		}
		shell := "/bin/sh"
		if isProgram("/bin/bash") {
			shell = "/bin/bash"
		}
		gid, grouped := groups.id(jobs.DefaultUser)
		errs := []error{os.MkdirAll("/etc", 0o755)}
		if !grouped {
			gid = uint32(id)
			errs = append(errs, appendLine(groupFile, fmt.Sprintf("%s:x:%d:", jobs.DefaultUser, gid)))
		}
		errs = append(errs, appendLine(passwdFile, fmt.Sprintf("%s:*:%d:%d::/home/%[1]s:%[4]s", jobs.DefaultUser, id, gid, shell)))
		if err := errors.Join(errs...); err != nil {
			return nil, err
		}
	}
	user, err := lookUp(jobs.DefaultUser)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(user.home); err == nil {
		return user, nil
	}
	return user, errors.Join(os.MkdirAll(user.home, 0o755), user.own(user.home))
}

func appendLine(name, line string) error {
	text, _ := os.ReadFile(name) // an image may have none
	if len(text) > 0 && text[len(text)-1] != '\n' {
		text = append(text, '\n')
	}
	return overwrite(name, string(text)+line+"\n")
}

func (a *account) own(name string) error { return os.Chown(name, int(a.Uid), int(a.Gid)) }

// do calls work with the user's rights over files. gVisor has no setfsuid, so one thread
// changes its effective ids. It keeps root as its real user, which keeps the user's
// processes from signalling it.
func (a *account) do(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer func() {
		if err := errors.Join(setEffective(unix.SYS_SETRESUID, 0), setEffective(unix.SYS_SETRESGID, 0), unix.Setgroups(nil)); err != nil {
			panic(err) // the thread would do others' work as this user
		}
	}()
	groups := make([]int, len(a.Groups))
	for i, gid := range a.Groups {
		groups[i] = int(gid)
	}
	if err := errors.Join(unix.Setgroups(groups), setEffective(unix.SYS_SETRESGID, a.Gid), setEffective(unix.SYS_SETRESUID, a.Uid)); err != nil {
		return fmt.Errorf("act as %s: %w", a.name, err)
	}
	if a.unchecked {
		if err := overridePermissions(); err != nil {
			return fmt.Errorf("pass over the permissions of %s: %w", a.name, err)
		}
	}
	return work()
}

// overridePermissions gives the thread back two of the capabilities that it lost with its effective user.
func overridePermissions() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Effective |= 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER
	return unix.Capset(&header, &sets[0])
}

func setEffective(call uintptr, id uint32) error {
	const unchanged = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(call, unchanged, uintptr(id), unchanged); errno != 0 {
		return errno
	}
	return nil
}
