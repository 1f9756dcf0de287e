//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/control/client"
	"gvisor.dev/gvisor/pkg/cpuid"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/platform"
	"gvisor.dev/gvisor/pkg/unet"
	"gvisor.dev/gvisor/pkg/urpc"
	"gvisor.dev/gvisor/runsc/boot"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/flag"
	"gvisor.dev/gvisor/runsc/sandbox"
	"gvisor.dev/gvisor/runsc/specutils"

	"github.com/mayfly-fleet/mayfly/executor/gvisor/control"
)

// A live kernel is two processes, where runsc would keep three. This one starts the kernel
// proper as runsc does, and then becomes its file server.

// liveID is the id of every live kernel's one container.
const liveID = "sandbox"

func describe() error {
	cpuid.Initialize()
	return json.NewEncoder(os.Stdout).Encode(control.Runtime{
		GVisor: gVisorVersion(), Arch: runtime.GOARCH, CPUFeatures: strings.Fields(cpuid.HostFeatureSet().Fixed().FlagString()),
	})
}

func readLiveConfig(name string) (cfg control.Config, err error) {
	text, err := os.ReadFile(name)
	if err != nil {
		return cfg, err
	}
	return cfg, json.Unmarshal(text, &cfg)
}

// runLive returns when the kernel has ended.
func runLive(args []string) error {
	runtime.LockOSThread() // the kernel dies with the thread that starts it
	log.SetTarget(&log.Writer{Next: io.Discard})
	flags := flag.NewFlagSet(control.LiveCommand, flag.ContinueOnError)
	config.RegisterFlags(flags)
	if err := flags.Parse(args); err != nil {
		return err
	}
	conf, err := config.NewFromFlags(flags)
	if err != nil {
		return err
	}
	cfg, err := readLiveConfig(control.ConfigFile)
	if err != nil {
		return err
	}
	socket, err := unix.Dup(control.SocketFD)
	if err != nil {
		return os.NewSyscallError("dup", err)
	}
	k, err := launch(conf, cfg)
	if err != nil {
		return err
	}
	defer k.awaitEnd()
	if err := k.start(); err != nil {
		return errors.Join(err, unix.Shutdown(socket, unix.SHUT_RDWR)) // at which the worker kills the kernel
	}
	return nil
}

// launched is a kernel that waits to be started. It holds all that this process can no
// longer open once it is confined.
type launched struct {
	root    string
	files   *unet.Socket // on which it asks for the root's files
	rpc     *urpc.Client
	pidFD   int
	restore *boot.RestoreOpts // nil for a new one
}

func launch(conf *config.Config, cfg control.Config) (*launched, error) {
	bundle, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	spec, err := specutils.ReadSpec(bundle, conf)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := unet.SocketPair(false)
	if err != nil {
		return nil, err
	}
	files, err := theirs.Release()
	if err != nil {
		return nil, err
	}
	pgalloc.IMAWorkAroundForMemFile(control.DiskFD)
	box, err := sandbox.New(conf, &sandbox.Args{
		ID: liveID, Spec: spec, BundleDir: bundle, Attached: true,
		IOFiles:             []*os.File{os.NewFile(uintptr(files), "root")},
		GoferFilestoreFiles: []*os.File{os.NewFile(control.DiskFD, "disk")},
		GoferMountConfs:     boot.GoferMountConfFlags{{Lower: boot.Lisafs, Upper: boot.AnonOverlay, Size: fmt.Sprint(cfg.DiskBytes)}},
		DevIOFile:           os.NewFile(control.SocketFD, "control"), // see superviseLive
	})
	if err != nil {
		return nil, err
	}
	signal.Ignore(unix.SIGCHLD) // which reaps the kernel, since a file server may not wait for it
	k := &launched{root: spec.Root.Path, files: ours}
	if k.pidFD, err = unix.PidfdOpen(box.Pid.Load(), 0); err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	if k.rpc, err = client.ConnectTo(box.ControlSocketPath); err != nil {
		return nil, err
	}
	if cfg.Restore {
		k.restore, err = restoreOptions(conf)
	}
	return k, err
}

func restoreOptions(conf *config.Config) (*boot.RestoreOpts, error) {
	opts := &boot.RestoreOpts{HavePagesFile: true}
	for i, name := range control.StateFiles() {
		opts.Files = append(opts.Files, os.NewFile(uintptr(control.StateFD+i), name))
	}
	p, err := platform.Lookup(conf.Platform)
	if err != nil {
		return nil, err
	}
	device, err := p.OpenDevice(conf.PlatformDevicePath)
	if device != nil {
		opts.Files, opts.HaveDeviceFile = append(opts.Files, device.ReleaseToFile("device")), true
	}
	return opts, err
}

func (k *launched) start() error {
	defer k.rpc.Close()
	if err := serveRoot(k.root, k.files); err != nil {
		return fmt.Errorf("serve the root: %w", err)
	}
	loopback := &boot.CreateLinksAndRoutesArgs{LoopbackLinks: []boot.LoopbackLink{boot.DefaultLoopbackLink}}
	if err := k.rpc.Call(boot.NetworkCreateLinksAndRoutes, loopback, nil); err != nil {
		return fmt.Errorf("raise loopback: %w", err)
	}
	if k.restore == nil {
		return k.rpc.Call(boot.ContMgrRootContainerStart, liveID, nil)
	}
	for _, file := range k.restore.Files {
		defer file.Close()
	}
	return k.rpc.Call(boot.ContMgrRestore, k.restore, nil)
}

// awaitEnd keeps the kernel from being left to a PID 1 that may not reap it.
func (k *launched) awaitEnd() {
	for {
		if _, err := unix.Ppoll([]unix.PollFd{{Fd: int32(k.pidFD), Events: unix.POLLIN}}, nil, nil); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
