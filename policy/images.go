package policy

import (
	_ "crypto/sha256" // without which no digest is valid
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/mayfly-fleet/mayfly/jobs"
)

// FullImageName returns an image's name with its registry, and with one of a tag and a
// digest: python is docker.io/library/python:latest. A path or a URL is no name.
func FullImageName(name string) (string, error) {
	ref, err := parseImageName(name)
	if err != nil {
		return "", err
	}
	return ref.String(), nil
}

func parseImageName(name string) (reference.Named, error) {
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return nil, jobs.Invalid("image", "%.200q is not the name of an image, such as python:3.13 or ghcr.io/acme/task:v2: %.100v", name, err)
	}
	return ref, nil
}

// AllowsImage returns a [*jobs.FieldError] unless a job or a sandbox may name the image. Every
// policy allows the empty name, which stands for the node's own.
func (p Policy) AllowsImage(name string) error {
	if name == "" {
		return nil
	}
	ref, err := parseImageName(name)
	if err != nil {
		return err
	}
	image := splitImage(ref)
	allowed := slices.ContainsFunc(p.Images, func(text string) bool {
		pattern, err := parseImagePattern(text)
		return err == nil && pattern.matches(image)
	})
	switch {
	case allowed:
		return nil
	case len(p.Images) == 0:
		return jobs.Invalid("image", "the policy allows no image; an operator can add %s to its images", ref)
	default:
		return jobs.Invalid("image", "%s matches none of the policy's images: %.500s", ref, strings.Join(p.Images, ", "))
	}
}

func (p Policy) validateImages() error {
	var errs []error
	for i, text := range p.Images {
		if _, err := parseImagePattern(text); err != nil {
			errs = append(errs, jobs.Invalid(fmt.Sprintf("images[%d]", i), "%q %v", text, err))
		}
	}
	return errors.Join(errs...)
}

// imageParts is a name or a pattern. They are matched one by one, so that no * reaches from
// one into the next.
type imageParts struct {
	registry, repository string
	version              string // ":tag" or "@digest"
}

// splitImage leaves out a tag that comes with a digest, as a registry does.
func splitImage(ref reference.Named) imageParts {
	parts := imageParts{registry: reference.Domain(ref), repository: reference.Path(ref), version: "*"}
	switch ref := ref.(type) {
	case reference.Digested:
		parts.version = "@" + ref.Digest().String()
	case reference.Tagged:
		parts.version = ":" + ref.Tag()
	}
	return parts
}

// parseImagePattern completes a pattern as a name would be, but with no tag it has any version.
func parseImagePattern(text string) (imageParts, error) {
	const star = "0star0" // stands for * while the pattern is read as a name
	if first, _, nested := strings.Cut(text, "/"); strings.HasPrefix(text, "*") || nested && strings.Contains(first, "*") {
		return imageParts{}, errors.New("must spell out its registry, as in docker.io/* or ghcr.io/acme/*")
	}
	ref, err := reference.ParseNormalizedNamed(strings.ReplaceAll(text, "*", star))
	if err != nil || strings.Contains(text, star) {
		return imageParts{}, errors.New("is not an image's name, with * for any text in its repository or tag")
	}
	pattern := splitImage(ref)
	pattern.repository = strings.ReplaceAll(pattern.repository, star, "*")
	pattern.version = strings.ReplaceAll(pattern.version, star, "*")
	if pattern.repository == "library/*" && !strings.Contains(text, "library/") { // docker.io/* is all of it
		pattern.repository = "*"
	}
	return pattern, nil
}

func (pattern imageParts) matches(image imageParts) bool {
	return pattern.registry == image.registry && matchStars(pattern.repository, image.repository) && matchStars(pattern.version, image.version)
}

// matchStars lets * match slashes too. A name has no other character that is special in a pattern.
func matchStars(pattern, text string) bool {
	matched, _ := path.Match(strings.ReplaceAll(pattern, "/", " "), strings.ReplaceAll(text, "/", " "))
	return matched
}
