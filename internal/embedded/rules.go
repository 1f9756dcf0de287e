package embedded

import (
	"fmt"
	"reflect"

	"github.com/mayfly-fleet/mayfly/internal/config"
)

// loadRules returns the configuration with c's own policies in it. None of them can
// take the place of an operator's rules. It clears ConfigPath if there are any, since
// reading the file again would drop them.
func (c *Config) loadRules() (*config.Config, error) {
	rules, err := config.Load(c.ConfigPath)
	if err != nil || len(c.Policies) == 0 {
		return rules, err
	}
	for name, policy := range c.Policies {
		if !reflect.ValueOf(rules.Policies[name]).IsZero() {
			return nil, fmt.Errorf("policy %q is also defined in %s; keep one of them", name, c.ConfigPath)
		}
		rules.Policies[name] = policy
	}
	c.ConfigPath = ""
	return rules, nil
}
