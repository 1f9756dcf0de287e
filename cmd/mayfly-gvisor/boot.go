//go:build linux

package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// withBootFlags gives the subcommand boot, with which runsc starts the kernel, the further
// flags in its bundle's boot.flags. They go before the last argument, which is the id.
func withBootFlags(args []string) []string {
	bundle, booting := bootBundle(args)
	if !booting {
		return args
	}
	flags, _ := os.ReadFile(filepath.Join(bundle, "boot.flags")) // an engine's bundle has none
	return slices.Insert(args, len(args)-1, strings.Fields(string(flags))...)
}

// bootBundle returns the bundle's folder if the subcommand is boot.
func bootBundle(args []string) (dir string, booting bool) {
	at := slices.Index(args, "boot")
	if at < 0 || at+2 >= len(args) {
		return "", false
	}
	return strings.CutPrefix(args[at+1], "--bundle=")
}
