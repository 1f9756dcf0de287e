//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"net/netip"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket"
	calls "gvisor.dev/gvisor/pkg/sentry/syscalls/linux"
)

func (p program) connect(fd int32, at hostarch.Addr, length uint32) error {
	file := p.GetFile(fd)
	if file == nil {
		return linuxerr.EBADF
	}
	defer file.DecRef(p)
	sock, ok := file.Impl().(socket.Socket)
	if !ok {
		return linuxerr.ENOTSOCK
	}
	address, err := calls.CaptureAddress(p.Task, at, length)
	if err != nil {
		return err
	}
	name, blocking := p.addressName(address), file.StatusFlags()&linux.SOCK_NONBLOCK == 0
	return p.reportNamed(connects, name, linuxerr.ConvertIntr(sock.Connect(p.Task, address, blocking).ToError(), linuxerr.ERESTARTSYS))
}

// sending reports where a call has sent to. Unlike the replacements it reads the addresses ahead
// of the call, so a racing thread can have a datagram misnamed, which stays in the sandbox.
func sending(destinations func(program, arguments) []string, usual kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arguments) (uintptr, *kernel.SyscallControl, error) {
		p := program{t}
		addresses := destinations(p, args)
		result, control, err := usual(t, number, args)
		for _, address := range addresses {
			p.report(connects, address, err)
		}
		return result, control, err
	}
}

// senders return the addresses that a call sends to without a connection.
var senders = map[string]func(program, arguments) []string{
	"sendto":  func(p program, a arguments) []string { return p.destination(a[4].Pointer(), a[5].Uint()) },
	"sendmsg": func(p program, a arguments) []string { return p.destinations(a[1].Pointer(), 1) },
	"sendmmsg": func(p program, a arguments) []string {
		return p.destinations(a[1].Pointer(), min(a[2].Uint(), linux.UIO_MAXIOV))
	},
}

func (p program) destinations(headers hostarch.Addr, count uint32) (names []string) {
	const stride = 64 // of struct mmsghdr
	for i := range hostarch.Addr(count) {
		var header calls.MessageHeader64
		if _, err := header.CopyIn(p.Task, headers+i*stride); err != nil {
			break
		}
		names = append(names, p.destination(hostarch.Addr(header.Name), header.NameLen)...)
	}
	return names
}

func (p program) destination(at hostarch.Addr, length uint32) []string {
	if length == 0 {
		return nil
	}
	address, _ := calls.CaptureAddress(p.Task, at, length) // the call fails likewise
	if name := p.addressName(address); name != "" {
		return []string{name}
	}
	return nil
}

// addressName is empty for an address that leads to no other program, such as the kernel's own.
func (p program) addressName(address []byte) string {
	const portAt, ipv4At, ipv6At, pathAt = 2, 4, 8, 2
	if len(address) <= pathAt {
		return ""
	}
	withPort := func(raw []byte) string {
		ip, _ := netip.AddrFromSlice(raw) // it has one of the two lengths
		return netip.AddrPortFrom(ip.Unmap(), binary.BigEndian.Uint16(address[portAt:])).String()
	}
	switch family := hostarch.ByteOrder.Uint16(address); {
	case family == linux.AF_INET && len(address) >= ipv4At+4:
		return withPort(address[ipv4At:][:4])
	case family == linux.AF_INET6 && len(address) >= ipv6At+16:
		return withPort(address[ipv6At:][:16])
	case family == linux.AF_UNIX && address[pathAt] == 0:
		return "@" + string(bytes.Trim(address[pathAt:], "\x00"))
	case family == linux.AF_UNIX:
		text, _, _ := bytes.Cut(address[pathAt:], []byte{0})
		l, _ := p.lookUpText(linux.AT_FDCWD, string(text)) // only a descriptor can be wrong
		defer l.release()
		l.toNearest()
		return l.name()
	default:
		return ""
	}
}
