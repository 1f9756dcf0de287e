package console

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// maxSearchedBytes is how much of one place, such as a stream, is searched for canaries.
const maxSearchedBytes = 1 << 20

// plants is what fixtures left for a program to find. Nil stands for nothing.
type plants struct {
	canaries policy.Canaries
	files    map[string]string // how to describe each, by its absolute path
}

func newPlants(fixtures *policy.Fixtures) *plants {
	p := &plants{canaries: fixtures.Canaries, files: map[string]string{}}
	for _, file := range fixtures.Files {
		what := "the planted file " + file.Path
		if found := p.find([]string{file.Content, string(file.ContentBase64)}); len(found) > 0 {
			what += ", which holds canary " + found[0].Canary
		}
		p.files[path.Join(jobs.Workspace, file.Path)] = what
	}
	return p
}

// plantsOf returns those of a job's fixtures, if the caller may see them. The visit must hold a read slot.
func (v *visit) plantsOf(trail []audit.Entry) (*plants, error) {
	request := cmp.Or(trail[0].Request, trail[len(trail)-1].Request)
	if request == nil || request.Fixtures == "" {
		return nil, nil
	}
	if known, read := v.plants[request.Fixtures]; read {
		return known, nil
	}
	fixtures, err := v.Service.JobFixtures(v.Context(), v.caller, trail[0].Job)
	if service.IsKind(err, service.NotFound) || service.IsKind(err, service.Forbidden) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	v.plants[request.Fixtures] = newPlants(fixtures)
	return v.plants[request.Fixtures], nil
}

// allPlants returns those of every job that the visit has read.
func (v *visit) allPlants() *plants {
	all := &plants{canaries: policy.Canaries{}, files: map[string]string{}}
	for _, p := range v.plants {
		maps.Copy(all.canaries, p.canaries)
		maps.Copy(all.files, p.files)
	}
	return all
}

func (p *plants) find(texts []string) []policy.Sighting {
	if p == nil || len(p.canaries) == 0 {
		return nil
	}
	var data []byte
	for _, text := range texts {
		data = append(append(data, text[:min(len(text), max(0, maxSearchedBytes-len(data)))]...), 0)
	}
	return p.canaries.Find(data)
}

// touchedBy describes the planted file that an entry is about, or that is in a folder which it moves.
func (p *plants) touchedBy(entry jobs.Activity) (string, bool) {
	if p == nil {
		return "", false
	}
	if entry.Via == "rename" {
		for _, name := range slices.Sorted(maps.Keys(p.files)) {
			if strings.HasPrefix(name, strings.TrimSuffix(entry.Target, "/")+"/") {
				return "the folder of " + p.files[name], true
			}
		}
	}
	what, planted := p.files[entry.Target]
	return what, planted
}
