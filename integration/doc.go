// Package integration tests whole fleets: the built programs as separate
// processes, with real NATS, Redis and sandboxes.
package integration
