//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/seccheck"
	"gvisor.dev/gvisor/pkg/sentry/watchdog"
	"gvisor.dev/gvisor/pkg/state/statefile"
	"gvisor.dev/gvisor/pkg/unet"
	"gvisor.dev/gvisor/runsc/boot"
	"gvisor.dev/gvisor/runsc/specutils"
	"gvisor.dev/gvisor/runsc/version"

	sentrycontrol "gvisor.dev/gvisor/pkg/sentry/control"

	"github.com/mayfly-fleet/mayfly/executor/gvisor/control"
)

// supervisor runs within a live kernel's own process, where no program can reach it. It
// answers the worker, and enforces what gVisor only counts.
type supervisor struct {
	cfg     control.Config
	socket  *unet.Socket
	started sync.Once
	kernel  *kernel.Kernel // set by started, when the first program runs

	// stirred is set whenever a program gets to run, and wake tells of that.
	stirred   atomic.Bool
	wake      chan struct{}
	inProgram atomic.Int32 // the threads that run a program's own code just now

	memoryKills atomic.Int64

	mu     sync.Mutex // held while the kernel is saved or inspected, and guards the rest
	frozen bool
	// Go collects garbage every two minutes, however little there is, unless its collector is off.
	collectorOff  bool
	allocatedThen int64
}

// superviseLive gets a supervisor ready if the arguments boot a live kernel, and returns
// those for runsc. A live kernel has no devices of the host, so the flag for their server
// carries the control socket.
func superviseLive(args []string) ([]string, error) {
	bundle, booting := bootBundle(args)
	if !booting {
		return args, nil
	}
	cfg, err := readLiveConfig(filepath.Join(bundle, control.ConfigFile))
	if errors.Is(err, fs.ErrNotExist) {
		return args, nil
	} else if err != nil {
		return nil, err
	}
	const socketFlag = "--dev-io-fd="
	at := slices.IndexFunc(args, func(arg string) bool { return strings.HasPrefix(arg, socketFlag) })
	if at < 0 {
		return nil, errors.New("a live kernel needs a control socket")
	}
	fd, err := strconv.Atoi(strings.TrimPrefix(args[at], socketFlag))
	if err != nil {
		return nil, err
	}
	s := &supervisor{cfg: cfg, wake: make(chan struct{}, 1)}
	if s.socket, err = unet.NewSocket(fd); err != nil {
		return nil, err
	}
	s.watchPlatforms()
	restartSocketCalls()
	seccheck.Global.AppendSink(pidLimit{most: cfg.Pids}, []seccheck.PointReq{{Pt: seccheck.PointClone}})
	return slices.Delete(args, at, at+1), nil
}

// restartSocketCalls hides a freeze from programs that wait on a socket. gVisor would fail
// their calls with EINTR, which one that handles no signal takes for an error.
func restartSocketCalls() {
	names := strings.Fields("accept accept4 recvfrom recvmsg recvmmsg sendto sendmsg sendmmsg")
	for _, table := range kernel.SyscallTables() {
		for number, call := range table.Table {
			if slices.Contains(names, call.Name) {
				call.Fn = restarting(call.Fn)
				table.Table[number] = call
			}
		}
		table.Init()
	}
}

func restarting(call kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		result, next, err := call(t, number, args)
		if linuxerr.Equals(linuxerr.EINTR, err) {
			err = linuxerr.ERESTARTNOHAND
		}
		return result, next, err
	}
}

// serve ends the process when the worker is gone.
func (s *supervisor) serve() {
	defer os.Exit(1)
	var reply control.Reply
	for {
		reply.MemoryKills = int(s.memoryKills.Load())
		packet, _ := json.Marshal(reply) // it is plain data
		if _, err := s.socket.Write(packet); err != nil {
			return
		}
		request, files, err := s.receive()
		if err != nil {
			return
		}
		reply = control.Reply{Seq: request.Seq}
		if err := s.handle(request.Op, files); err != nil {
			reply.Error = fmt.Sprintf("%.500s", err)
		}
		for _, file := range files {
			file.Close()
		}
	}
}

func (s *supervisor) receive() (request control.Request, files []*os.File, err error) {
	packet := make([]byte, control.MaxPacket)
	reader := s.socket.Reader(true)
	reader.EnableFDs(len(control.StateFiles()) + 1)
	n, err := reader.ReadVec([][]byte{packet})
	if err != nil {
		return request, nil, err
	}
	fds, err := reader.ExtractFDs()
	for _, fd := range fds {
		files = append(files, os.NewFile(uintptr(fd), "checkpoint"))
	}
	return request, files, errors.Join(err, json.Unmarshal(packet[:n], &request))
}

func (s *supervisor) handle(op control.Op, files []*os.File) error {
	if op == control.Status {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setFrozen(op != control.Thaw)
	if op != control.Save {
		return nil
	}
	s.setCollector(true)
	defer s.stir() // so that the monitor gives back the memory that this takes
	last := len(files) - 1
	if err := writeArchive(s.kernel, files[last], s.cfg.DiskBytes); err != nil {
		return fmt.Errorf("archive the files: %w", err)
	}
	return s.save(files[:last])
}

func (s *supervisor) setFrozen(frozen bool) {
	switch {
	case frozen && !s.frozen:
		s.kernel.Pause()
	case s.frozen && !frozen:
		s.kernel.Unpause()
	}
	s.frozen = frozen
}

// save writes what runsc's restore expects. It is not compressed, so that the store finds
// the pages that checkpoints share.
func (s *supervisor) save(files []*os.File) (err error) {
	opts := &sentrycontrol.SaveOpts{
		Metadata: statefile.CompressionLevelNone.ToMetadata(), HavePagesFile: true, AppMFExcludeCommittedZeroPages: true, Resume: true,
	}
	opts.Files = files
	opts.Metadata[boot.ContainerCountKey], opts.Metadata[boot.VersionKey] = "1", version.Version()
	if opts.Metadata[boot.ContainerSpecsKey], err = specutils.ConvertSpecsToString(nil); err != nil {
		return err
	}
	saver, err := sentrycontrol.ConvertToStateSaveOpts(opts)
	if err != nil {
		return err
	}
	defer saver.Close()
	return saver.Save(s.kernel.SupervisorContext(), s.kernel, watchdog.New(s.kernel, watchdog.Opts{}))
}

// unexported returns a field of a struct of gVisor's that has no accessor. It panics if an
// upgrade has changed its name or type.
func unexported[T any](pointer any, name string) T {
	field := reflect.ValueOf(pointer).Elem().FieldByName(name)
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Interface().(T)
}
