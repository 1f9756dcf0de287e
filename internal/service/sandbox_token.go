package service

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/mayfly-fleet/mayfly/api"
	"github.com/mayfly-fleet/mayfly/internal/config"
	"github.com/mayfly-fleet/mayfly/internal/store/sandboxes"
	"github.com/mayfly-fleet/mayfly/tracing/audit"
)

// Scope is what a sandbox's token opens.
type Scope string

// The scopes. The first includes the second.
const (
	UseSandbox Scope = "use"   // its jobs and files
	UsePorts   Scope = "ports" // only its ports, and the list of its contexts in E2B's API
)

var errSandboxToken = errorf(Unauthenticated, "the token is not one of this sandbox's")

var tokenEncoding = base64.RawURLEncoding

// SandboxToken returns a token that stands for the caller's own in one sandbox, until that is revoked.
//
// It is TENANT.NAME.MAC, and is stored nowhere. The key is the digest of the caller's token, which
// only dispatchers have, and the message has the nanosecond of the sandbox's creation, which only
// the store has.
func (c Caller) SandboxToken(box *api.Sandbox, scope Scope) string {
	var key string
	if !c.anonymous() {
		key = audit.Digest([]byte(strings.TrimSpace(c.token)))
	}
	return sandboxToken(c.tenant, c.holder.Name, key, box, scope)
}

func sandboxToken(tenant, name, key string, box *api.Sandbox, scope Scope) string {
	mac := hmac.New(sha256.New, []byte(key))
	fmt.Fprintf(mac, "%q %q %q %d %s", tenant, name, box.ID, box.Created.UnixNano(), scope)
	return strings.Join([]string{
		tokenEncoding.EncodeToString([]byte(tenant)), tokenEncoding.EncodeToString([]byte(name)), tokenEncoding.EncodeToString(mac.Sum(nil)),
	}, ".")
}

// AuthenticateSandbox is [Service.Authenticate] for a token from [Caller.SandboxToken]. The front
// end must use the caller for nothing but that scope of the sandbox that is returned.
func (s *Service) AuthenticateSandbox(ctx context.Context, creds Credentials, id string, scope Scope, share *Share) (Caller, *api.Sandbox, error) {
	parts := strings.Split(creds.Token, ".")
	if len(parts) != 3 {
		return Caller{}, nil, errSandboxToken
	}
	tenant, _ := tokenEncoding.DecodeString(parts[0]) // one that is malformed matches no token
	name, _ := tokenEncoding.DecodeString(parts[1])
	rules := s.rules.Load()
	if _, known := rules.Tenants[string(tenant)]; !known && string(tenant) != config.OpenTenant {
		return Caller{}, nil, errSandboxToken
	}
	box, err := s.Sandbox(ctx, Caller{tenant: string(tenant), rules: rules}, id)
	if errors.Is(err, sandboxes.ErrNoSandbox) {
		return Caller{}, nil, errSandboxToken
	} else if err != nil {
		return Caller{}, nil, err
	}
	signedWith := func(key string) bool {
		is := func(scope Scope) bool {
			return hmac.Equal([]byte(creds.Token), []byte(sandboxToken(string(tenant), string(name), key, box, scope)))
		}
		return is(scope) || is(UseSandbox)
	}
	holder, known := rules.FindCaller(string(tenant), string(name), signedWith)
	anonymous := !s.guarded.Load() && string(tenant) == config.OpenTenant && len(name) == 0 && signedWith("")
	if !anonymous && (!known || !s.admits(holder, rules)) {
		return Caller{}, nil, errSandboxToken
	}
	return newCaller(rules, holder, creds.Address, share), box, nil
}
