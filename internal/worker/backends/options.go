package backends

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/command/flagvar"
	"github.com/mayfly-fleet/mayfly/jobs"
)

// The values of --backend.
const (
	Auto    = "auto"
	GVisor  = "gvisor"
	Docker  = "docker"
	Native  = "native"
	MicroVM = "microvm"
)

// Options are the settings that an operator chooses.
type Options struct {
	Backend, Runtime, AppArmor, Guest string
	// Provides is the operator's word for the isolation of a sandbox that cannot show it.
	Provides jobs.Isolation
	// Needs is what the jobs to come ask for, if that is known. No flag sets it.
	Needs jobs.Isolation
	// GVisorPath is where mayfly-gvisor is, if not beside this program or on PATH. No flag sets it.
	GVisorPath string

	ImageFiles string   // a folder of the built-in languages' images
	Languages  []string // all that are configured, if empty
	Warm       int
	PoolMemory int64 // bytes

	ImageCache string // of every backend but Docker
	// These bound the images that jobs name: each, and all that the node keeps.
	ImageBytes, ImageCacheBytes int64
	// These matter to the gvisor and native backends.
	NoTemplates, AcceptUnenforced bool
	Python                        string // an environment or an interpreter of the node's, to run the language python with
	// And these to the microvm backend.
	Kernel  string
	Emulate bool
}

// Flags defines a flag for each option.
func (o *Options) Flags(flags *pflag.FlagSet) {
	flags.StringVar(&o.Backend, "backend", Auto, "what makes the sandboxes: gvisor, docker, native, microvm, or auto for gvisor wherever it can run")
	flagvar.Suggest(flags, "backend", Auto, GVisor, Docker, Native, MicroVM)
	flags.StringVar(&o.Runtime, "runtime", "", "OCI runtime of the engine, such as runsc or io.containerd.kata.v2 (default: the engine's)")
	flagvar.Suggest(flags, "runtime", "runsc", "runc", "io.containerd.kata.v2")
	flags.StringVar((*string)(&o.Provides), "provides", "", "isolation `level` that you vouch for, where the sandbox cannot show it: vm, for Kata or --emulate")
	flagvar.Suggest(flags, "provides", jobs.Container, jobs.GVisor, jobs.VM)
	flags.StringVar(&o.AppArmor, "apparmor", "", "AppArmor `profile` for sandboxes (default: the engine's)")
	flags.StringVar(&o.Guest, "guest", "", "`path` of mayfly-guest (default: beside this program, or on PATH)")
	flags.StringSliceVar(&o.Languages, "languages", nil, "run only these of the configured languages")
	flagvar.Suggest(flags, "languages", BuiltIn()...)
	flags.IntVar(&o.Warm, "warm", executor.DefaultWarm, "most sandboxes kept ready for one image and set of limits; -1 for none")
	flagvar.Size(flags, &o.PoolMemory, "max-pool-memory", executor.DefaultPoolMemoryMB<<20, "memory for all ready sandboxes together")
	flags.StringVar(&o.ImageCache, "image-cache", "", "`folder` for the unpacked images of every backend but docker (default: in the user's cache folder)")
	flagvar.Size(flags, &o.ImageBytes, "max-image-size", executor.DefaultImageBytes, "disk for one image that a job names, unpacked")
	flagvar.Size(flags, &o.ImageCacheBytes, "max-image-cache", executor.DefaultImageCacheBytes, "disk for all images that jobs have named; the least recently used are evicted")
	flags.StringVar(&o.Python, "python-env", "", "run Python with the virtual environment, conda prefix or interpreter at this `path`, on the gvisor or native backend")
	flags.BoolVar(&o.NoTemplates, "no-templates", false, "start a fresh Python for each job, instead of forking one that is ready")
	flags.BoolVar(&o.AcceptUnenforced, "accept-unenforced", false, "run gvisor or native jobs even if a limit cannot be enforced; each result names it")
	flags.StringVar(&o.Kernel, "kernel", "", "`folder` of the microVMs' kernel bundle (default: mayfly/kernel in the user's cache folder)")
	flags.BoolVar(&o.Emulate, "emulate", false, "run microVMs without KVM, which is slow and no security boundary; each result says so")
	flags.StringVar(&o.ImageFiles, "image-files", "", "`folder` of saved images, such as mayfly-python.tar, for the built-in languages to run in")
}

// Floor returns the weakest isolation that will do.
func (o *Options) Floor() jobs.Isolation { return jobs.Container.AtLeast(o.Needs).AtLeast(o.Provides) }

// languages returns those of the configured that the node is to run.
func (o *Options) languages(configured map[string]executor.Language) (map[string]executor.Language, error) {
	if len(o.Languages) == 0 {
		return configured, nil
	}
	chosen := map[string]executor.Language{}
	for _, name := range o.Languages {
		language, known := configured[name]
		if !known {
			return nil, fmt.Errorf("there is no language %q; choose from %s", name, strings.Join(slices.Sorted(maps.Keys(configured)), ", "))
		}
		language.Optional = false
		chosen[name] = language
	}
	return chosen, nil
}

// dockerFlag names a flag that is set and that only Docker can obey.
func (o *Options) dockerFlag() string {
	switch {
	case o.Runtime != "":
		return "--runtime"
	case o.AppArmor != "":
		return "--apparmor"
	default:
		return ""
	}
}

// microVMFlag names a flag that is set and that only the microvm backend can obey.
func (o *Options) microVMFlag() string {
	switch {
	case o.Emulate:
		return "--emulate"
	case o.Kernel != "":
		return "--kernel"
	default:
		return ""
	}
}

// hostFlag names a flag that is set and that only a backend which runs the node's own
// programs can obey.
func (o *Options) hostFlag() string {
	if o.Python != "" {
		return "--python-env"
	}
	return ""
}

// checkFlags refuses a setting that the chosen backend would ignore.
func (o *Options) checkFlags() error {
	for _, set := range []struct {
		flag   string
		owners []string
	}{
		{o.microVMFlag(), []string{MicroVM}},
		{o.dockerFlag(), []string{Docker}},
		{o.hostFlag(), []string{GVisor, Native}},
	} {
		if set.flag != "" && !slices.Contains(set.owners, o.Backend) {
			return fmt.Errorf("%s is a setting of the %s backend, and the %s one cannot obey it; drop it, or use --backend %[2]s",
				set.flag, strings.Join(set.owners, " or "), o.Backend)
		}
	}
	return nil
}

// BuiltIn returns the names of the languages that need no configuration.
func BuiltIn() []string { return slices.Sorted(maps.Keys(executor.DefaultLanguages())) }
