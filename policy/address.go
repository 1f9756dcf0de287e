package policy

import "net/netip"

// AddressClass says what an address is for. Only an [Egress] entry that is private
// reaches any class but [Public].
type AddressClass string

// The classes.
const (
	Public      AddressClass = "public"
	Unspecified AddressClass = "unspecified"
	Loopback    AddressClass = "loopback"
	Private     AddressClass = "private"
	LinkLocal   AddressClass = "link-local"
	Metadata    AddressClass = "cloud metadata"
	Shared      AddressClass = "carrier-grade NAT"
	Multicast   AddressClass = "multicast"
	Reserved    AddressClass = "reserved"
)

// addressClasses is searched in order. What it does not hold is reserved.
var addressClasses = []struct {
	prefix netip.Prefix
	class  AddressClass
}{
	{netip.MustParsePrefix("169.254.169.254/32"), Metadata},
	{netip.MustParsePrefix("168.63.129.16/32"), Metadata},   // Azure's, in a public range
	{netip.MustParsePrefix("100.100.100.200/32"), Metadata}, // Alibaba's
	{netip.MustParsePrefix("0.0.0.0/8"), Unspecified},
	{netip.MustParsePrefix("10.0.0.0/8"), Private},
	{netip.MustParsePrefix("100.64.0.0/10"), Shared},
	{netip.MustParsePrefix("127.0.0.0/8"), Loopback},
	{netip.MustParsePrefix("169.254.0.0/16"), LinkLocal},
	{netip.MustParsePrefix("172.16.0.0/12"), Private},
	{netip.MustParsePrefix("192.0.0.0/24"), Reserved},   // protocol assignments
	{netip.MustParsePrefix("192.0.2.0/24"), Reserved},   // documentation
	{netip.MustParsePrefix("192.88.99.0/24"), Reserved}, // 6to4 relays
	{netip.MustParsePrefix("192.168.0.0/16"), Private},
	{netip.MustParsePrefix("198.18.0.0/15"), Reserved},   // benchmarks
	{netip.MustParsePrefix("198.51.100.0/24"), Reserved}, // documentation
	{netip.MustParsePrefix("203.0.113.0/24"), Reserved},  // documentation
	{netip.MustParsePrefix("224.0.0.0/4"), Multicast},
	{netip.MustParsePrefix("240.0.0.0/4"), Reserved}, // with the broadcast address
	{netip.MustParsePrefix("0.0.0.0/0"), Public},

	{netip.MustParsePrefix("fd00:ec2::254/128"), Metadata},
	{netip.MustParsePrefix("::/128"), Unspecified},
	{netip.MustParsePrefix("::1/128"), Loopback},
	{netip.MustParsePrefix("fc00::/7"), Private},
	{netip.MustParsePrefix("fe80::/10"), LinkLocal},
	{netip.MustParsePrefix("ff00::/8"), Multicast},
	{netip.MustParsePrefix("2001::/23"), Reserved},     // protocol assignments, with Teredo
	{netip.MustParsePrefix("2001:db8::/32"), Reserved}, // documentation
	{netip.MustParsePrefix("2002::/16"), Reserved},     // 6to4
	{netip.MustParsePrefix("3fff::/20"), Reserved},     // documentation
	{netip.MustParsePrefix("2000::/3"), Public},
}

// nat64 is how a node that has only IPv6 reaches IPv4.
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// Classify returns an address's class. An IPv4 address that is mapped or translated
// into IPv6 keeps its own.
func Classify(addr netip.Addr) AddressClass {
	addr = addr.WithZone("").Unmap()
	if nat64.Contains(addr) {
		addr = netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	for _, entry := range addressClasses {
		if entry.prefix.Contains(addr) {
			return entry.class
		}
	}
	return Reserved
}
