package policy_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-fleet/mayfly/policy"
)

func hostPattern(t *testing.T, text string) policy.HostPattern {
	t.Helper()
	pattern, err := policy.ParseHostPattern(text)
	if err != nil {
		t.Fatal(err)
	}
	return pattern
}

func TestHostPatterns(t *testing.T) {
	for pattern, c := range map[string]struct{ yes, no string }{
		"Example.org.":      {"example.org:80 EXAMPLE.ORG.:443 ｅxample。org:80", "example.org:8080 a.example.org:80 example.org..:80"},
		"*.example.org:99":  {"a.example.org:99 a.b.example.org:99", "example.org:99 .example.org:99 aexample.org:99 a.example.org:80 *.example.org:99 a/.example.org:99"},
		"bücher.example":    {"xn--bcher-kva.example:80 BÜCHER.example:443", "bucher.example:80"},
		"r3---a_b.example":  {"r3---a_b.example:80", ""},
		"127.0.0.1:8099":    {"127.0.0.1:8099 ::ffff:7f00:1:8099", "127.1:8099 2130706433:8099 0x7f.0.0.1:8099 127.0.0.01:8099"},
		"[2001:DB8:0::1]:1": {"2001:db8::1:1", "2001:db8::2:1 2001:db8::1%eth0:1"},
		"*":                 {"a.test:80 ::1:443", "a.test:22 a.test:0 :80 0x7f000001:80"},
	} {
		for want, targets := range map[bool]string{true: c.yes, false: c.no} {
			for target := range strings.FieldsSeq(targets) {
				colon, port := strings.LastIndex(target, ":"), 0
				_, _ = fmt.Sscan(target[colon+1:], &port)
				if hostPattern(t, pattern).Match(target[:colon], port) != want {
					t.Errorf("%q on %q: want %v", pattern, target, want)
				}
			}
		}
	}
	for _, bad := range []string{
		"", ".", "a..b", "a b", "a:", "a:0", "a:65536", "a:+1", "a:*", "https://a", "10.0.0.0/8", "u@a", "*a.org", "a.*.org", "*.*.org", "*.",
		"*.1.2.3.4", "::1", "[a.org]", "[::1%lo]", "1.2.3", "010.0.0.1", "a\x00.org", strings.Repeat("a", 64), strings.Repeat("a.", 128) + "org",
	} {
		if pattern, err := policy.ParseHostPattern(bad); err == nil {
			t.Errorf("%q was read as %q", bad, pattern)
		}
	}
}

func TestHostPatternsAgreeWithLabels(t *testing.T) {
	random := rand.New(rand.NewPCG(6, 5))
	labels := func() (name []string) {
		for range 1 + random.IntN(3) {
			name = append(name, []string{"a", "b", "ab"}[random.IntN(3)])
		}
		return name
	}
	spell := func(name []string) string {
		text := strings.Join(name, ".") + []string{"", "."}[random.IntN(2)]
		return []string{text, strings.ToUpper(text)}[random.IntN(2)]
	}
	for range 5000 {
		base, host, wild := labels(), labels(), random.IntN(2)
		pattern := hostPattern(t, []string{"", "*."}[wild]+spell(base))
		want := slices.Equal(host, base)
		if wild == 1 {
			want = len(host) > len(base) && slices.Equal(host[len(host)-len(base):], base)
		}
		if pattern.Match(spell(host), 443) != want || hostPattern(t, pattern.String()) != pattern {
			t.Fatalf("%q on %q: want %v", pattern, host, want)
		}
		other := hostPattern(t, []string{"", "*."}[random.IntN(2)]+spell(labels())+[]string{"", ":80", ":81"}[random.IntN(3)])
		for _, port := range []int{80, 81, 443} {
			if name := spell(host); other.Covers(pattern) && pattern.Match(name, port) && !other.Match(name, port) {
				t.Fatalf("%q covers %q, but not %s:%d", other, pattern, name, port)
			}
		}
	}
}

func TestCanonicalHostIsSettled(t *testing.T) {
	random := rand.New(rand.NewPCG(6, 6))
	parts := []string{"a", "Z", "0", "127", "0x", ".", ".", "。", "-", "xn--", "ü", "ß", "１", "\u00ad", ":", "%", "/", "\xff", "\n"}
	for range 20_000 {
		picked := make([]string, 1+random.IntN(7))
		for i := range picked {
			picked[i] = parts[random.IntN(len(parts))]
		}
		host := strings.Join(picked, "")
		if once, err := policy.CanonicalHost(host); err == nil {
			if twice, err := policy.CanonicalHost(once); twice != once || strings.Trim(once, "abcdefghijklmnopqrstuvwxyz0123456789-.:") != "" {
				t.Fatalf("%q became %q, and then %q, %v", host, once, twice, err)
			}
		}
	}
}

func TestAddressClasses(t *testing.T) {
	for class, addrs := range map[policy.AddressClass]string{
		policy.Public:      "1.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255 2606:4700::1 64:ff9b::100:1",
		policy.Loopback:    "127.255.0.1 ::1 ::ffff:127.0.0.1",
		policy.Private:     "10.0.0.0 172.31.255.255 192.168.1.1 fd12::1",
		policy.LinkLocal:   "169.254.170.2 fe80::1%eth0",
		policy.Metadata:    "169.254.169.254 168.63.129.16 100.100.100.200 fd00:ec2::254 64:ff9b::a9fe:a9fe",
		policy.Shared:      "100.64.0.0 100.127.255.255",
		policy.Unspecified: "0.0.0.0 0.1.2.3 ::",
		policy.Multicast:   "224.0.0.1 ff02::1",
		policy.Reserved:    "255.255.255.255 192.0.0.192 ::7f00:1 ::ffff:0:7f00:1 2002:7f00:1:: 2001::1 64:ff9b:1::1 fec0::1",
	} {
		for addr := range strings.FieldsSeq(addrs) {
			if got := policy.Classify(netip.MustParseAddr(addr)); got != class {
				t.Errorf("%s is %s, want %s", addr, got, class)
			}
		}
	}
}

func TestNoFormOfAnInnerAddressIsPublic(t *testing.T) {
	random := rand.New(rand.NewPCG(6, 7))
	for range 20_000 {
		var raw [16]byte
		for i := range raw {
			raw[i] = []byte{0, 10, 127, 169, 254, 172, 16, 192, 168, 255, byte(random.Uint32()), byte(random.Uint32())}[random.IntN(12)]
		}
		v4 := netip.AddrFrom4([4]byte(raw[:4]))
		for _, addr := range []netip.Addr{v4, netip.AddrFrom16(raw)} {
			if policy.Classify(addr) == policy.Public && (!addr.IsGlobalUnicast() || addr.IsPrivate()) {
				t.Fatalf("%s is public", addr)
			}
		}
		for _, prefix := range []string{"::ffff:", "64:ff9b::"} {
			if got := policy.Classify(netip.MustParseAddr(prefix + v4.String())); got != policy.Classify(v4) {
				t.Fatalf("%s%s is %s", prefix, v4, got)
			}
		}
	}
}
