package testenv

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strconv"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"
)

// portLabel marks this package's containers, and holds the port of each.
const portLabel = "mayfly.testenv.port"

// Services get ports below the range that the kernel hands to outgoing
// connections, so that none takes the port of a service while it is stopped.
const firstPort, portCount = 20000, 12000

// A claim keeps other tests, in any process, off a TCP port by holding the UDP
// port of the same number. The kernel releases that when its holder dies, so a
// container whose port can be claimed has lost its test.
type claim struct {
	addr netip.AddrPort
	held *net.UDPConn
}

func claimPort(port uint16) (claim, error) {
	addr := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
	held, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(addr))
	return claim{addr, held}, err
}

func (c claim) release() { c.held.Close() }

func claimFreePort() (c claim, err error) {
	for range 100 {
		if c, err = claimPort(uint16(firstPort + rand.N(portCount))); err != nil {
			continue
		}
		var probe net.Listener
		if probe, err = net.Listen("tcp4", c.addr.String()); err == nil {
			probe.Close()
			return c, nil
		}
		c.release()
	}
	return claim{}, fmt.Errorf("find a free port on loopback: %w", err)
}

// sweep removes the containers of test runs that were killed.
func sweep(ctx context.Context, engine *client.Client) error {
	list, err := engine.ContainerList(ctx, client.ContainerListOptions{
		All: true, Filters: make(client.Filters).Add("label", portLabel),
	})
	if err != nil {
		return fmt.Errorf("list leftover containers: %w", err)
	}
	for _, c := range list.Items {
		port, err := strconv.ParseUint(c.Labels[portLabel], 10, 16)
		if err != nil {
			continue // not one of ours after all
		}
		orphan, err := claimPort(uint16(port))
		if err != nil {
			continue // its test is alive
		}
		_, err = engine.ContainerRemove(ctx, c.ID, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
		orphan.release()
		if err != nil && !errdefs.IsNotFound(err) && !errdefs.IsConflict(err) {
			return fmt.Errorf("remove leftover container %.12s: %w", c.ID, err)
		}
	}
	return nil
}
