package backends

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/executor/docker"
)

// settle replaces auto with the strongest backend at hand, and says why if that
// is not Docker. Asking for what only Docker has rules the others out.
func (o *Options) settle(ctx context.Context, languages map[string]executor.Language) (why string, err error) {
	if o.Backend != Auto && o.Backend != "" {
		return "", nil
	}
	o.Backend = Docker
	mayFallBack := o.dockerFlag() == ""
	engine, err := docker.Probe(ctx, "")
	if unreachable, ok := errors.AsType[*docker.UnreachableError](err); ok && mayFallBack && ctx.Err() == nil {
		o.Backend = Native
		if errors.Is(err, fs.ErrPermission) {
			return "this user may not use the Docker engine at " + unreachable.Host, nil
		}
		return "no Docker engine answers at " + unreachable.Host, nil
	} else if err != nil {
		return "", err
	}
	if mayFallBack {
		missing, err := unbuilt(ctx, languages)
		if err != nil {
			return "", err
		}
		if missing != "" {
			o.Backend = Native
			return fmt.Sprintf("the Docker engine has no image %s, which `make images` builds", missing), nil
		}
	}
	o.Runtime = cmp.Or(o.Runtime, engine.GVisorRuntime)
	return "", nil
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

// unbuilt names a built-in image that the engine lacks, unless any language asks
// for an image of its own. A spare language that nobody has asked for does not count.
func unbuilt(ctx context.Context, languages map[string]executor.Language) (string, error) {
	var wanted []string
	for language := range maps.Values(languages) {
		if language.Image != "" {
			return "", nil
		} else if language.BuiltImage != "" && (!language.Optional || !language.OnDemand) {
			wanted = append(wanted, language.BuiltImage)
		}
	}
	images, err := docker.NewImages()
	if err != nil {
		return "", err
	}
	defer images.Close()
	slices.Sort(wanted)
	for _, name := range wanted {
		if _, err := images.ImageID(ctx, name); errors.Is(err, fs.ErrNotExist) {
			return name, nil
		} else if err != nil {
			return "", err
		}
	}
	return "", nil
}
