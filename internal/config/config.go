// Package config reads the YAML file that holds languages, tenants and policies.
package config

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"

	"github.com/mayfly-fleet/mayfly/executor"
	"github.com/mayfly-fleet/mayfly/internal/config/webhookrules"
	"github.com/mayfly-fleet/mayfly/jobs"
	"github.com/mayfly-fleet/mayfly/policy"
	"github.com/mayfly-fleet/mayfly/ratelimit"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// maxFileBytes bounds the file.
const maxFileBytes = 4 << 20

// Config is the file's content, laid over the defaults. It is not changed once
// it is loaded.
type Config struct {
	Languages map[string]executor.Language
	Policies  map[string]policy.Policy
	Tenants   map[string]Tenant
	// Credentials are read by workers, which alone decide where a secret may go.
	Credentials map[string]policy.Credential
	Audit       Audit
	// Webhooks are those of a fleet that has no tenants.
	Webhooks webhookrules.Rules
	// Approvers hold the only tokens of a fleet that has no tenants.
	Approvers []Token

	callers map[string]Caller // by the digest of their token
}

// document is the file as it is written.
type document struct {
	Languages   map[string]*executor.Language `yaml:"languages"` // null removes one
	Policies    map[string]policy.Policy      `yaml:"policies"`
	Tenants     map[string]Tenant             `yaml:"tenants"`
	Credentials map[string]policy.Credential  `yaml:"credentials"`
	Audit       Audit                         `yaml:"audit"`
	Webhooks    webhookrules.Rules            `yaml:"webhooks"`
	Approvers   []Token                       `yaml:"approvers"`
}

// Tenant is one customer of the fleet.
type Tenant struct {
	Tokens []Token `yaml:"tokens"`
	// Policies are the ones that it may use. The first is its default.
	Policies []string        `yaml:"policies"`
	Quota    ratelimit.Quota `yaml:"quota"` // for all of its sessions together
	// Fixtures lets it attach mocks, files and variables to its sessions.
	Fixtures bool               `yaml:"fixtures"`
	Webhooks webhookrules.Rules `yaml:"webhooks"`
}

// Audit says which keys the audit trail is checked against.
type Audit struct {
	// Keys, if there are any, are the only ones trusted. Otherwise it is every key
	// that a node has enrolled.
	Keys    []audit.Key `yaml:"keys"`
	Revoked []string    `yaml:"revoked"`
}

// Load reads the file at path. With an empty path it returns the defaults. A file
// that has no settings, or a key with no value, is an error.
func Load(path string) (*Config, error) {
	if path == "" {
		return Parse(nil)
	}
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return parseFile(path, data)
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d bytes", path, maxFileBytes)
	}
	return data, nil
}

func parseFile(path string, data []byte) (*Config, error) {
	cfg, err := parse(data, filepath.Dir(path))
	if err == nil {
		err = checkNotTruncated(data)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return cfg, nil
}

// Parse reads a configuration. An error names its line, and never quotes a token.
// The files that it names are in the working folder.
func Parse(data []byte) (*Config, error) { return parse(data, ".") }

func parse(data []byte, dir string) (*Config, error) {
	var doc document
	if err := Decode(data, &doc); err != nil {
		return nil, err
	}
	cfg := doc.overDefaults()
	if problems := append(cfg.readMockFiles(dir), cfg.validate()...); len(problems) > 0 {
		return nil, locate(data, problems)
	}
	return cfg, nil
}

func (d document) overDefaults() *Config {
	cfg := &Config{
		Languages:   executor.DefaultLanguages(),
		Policies:    map[string]policy.Policy{jobs.DefaultPolicy: {}},
		Tenants:     map[string]Tenant{},
		Credentials: d.Credentials,
		Audit:       d.Audit,
		Webhooks:    d.Webhooks,
		Approvers:   d.Approvers,
	}
	maps.Copy(cfg.Policies, d.Policies)
	for name, tenant := range d.Tenants {
		if len(tenant.Policies) == 0 {
			tenant.Policies = []string{jobs.DefaultPolicy}
		}
		cfg.Tenants[name] = tenant
	}
	for name, language := range d.Languages {
		if language == nil {
			delete(cfg.Languages, name)
		} else {
			cfg.Languages[name] = overlay(cfg.Languages[name], *language)
		}
	}
	return cfg
}

// overlay lets an entry change one field of a built-in language, such as its
// image, and keep the others. One that is complete replaces an extra language, whose
// commands it was not written for.
func overlay(base, over executor.Language) executor.Language {
	if base.Extra && over.File != "" && over.Run != nil {
		base = executor.Language{}
	}
	base.Image, base.File = cmp.Or(over.Image, base.Image), cmp.Or(over.File, base.File)
	base.Toolchain, base.Setup = cmp.Or(over.Toolchain, base.Toolchain), cmp.Or(over.Setup, base.Setup)
	base.Compile, base.Built = replaced(base.Compile, over.Compile), replaced(base.Built, over.Built)
	base.Run, base.Preload = replaced(base.Run, over.Run), replaced(base.Preload, over.Preload)
	base.Env, base.Unbuffered = merged(base.Env, over.Env), merged(base.Unbuffered, over.Unbuffered)
	base.HostPaths = replaced(base.HostPaths, over.HostPaths)
	if over.Run != nil || over.Compile != nil {
		base.RunWithoutSetup = nil
	}
	base.Plots = base.Plots || over.Plots
	base.Optional = false // it was asked for by name
	return base
}

// replaced tells a list that is left out from one that is empty.
func replaced(base, over []string) []string {
	if over == nil {
		return base
	}
	return over
}

func merged(base, over map[string]string) map[string]string {
	both := map[string]string{}
	maps.Copy(both, base)
	maps.Copy(both, over)
	return both
}
