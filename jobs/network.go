package jobs

// Decision is what the proxy did with a [Call].
type Decision string

// The decisions.
const (
	Allowed Decision = "allowed" // it went on to the real host, or got its token
	Denied  Decision = "denied"
	Mocked  Decision = "mocked" // a mock answered
)

// Decisions lists every decision.
func Decisions() []Decision { return []Decision{Allowed, Denied, Mocked} }

// Call is one connection or request that a program made through the proxy. All of
// it is as the program sent it, so it never holds a real secret, and all its text is
// valid UTF-8.
type Call struct {
	Decision Decision `json:"decision" enum:"allowed,denied,mocked"`
	Reason   string   `json:"reason,omitempty" doc:"Why it was denied."`
	Host     string   `json:"host"`
	Port     int      `json:"port"`

	Addresses  []string `json:"addresses,omitempty" doc:"Those that were checked, and that alone may be dialled."`
	Credential string   `json:"credential,omitempty" doc:"The name of the credential that it asked for or used."`
	Mock       string   `json:"mock,omitempty" doc:"The mock that answered."`
	Status     int      `json:"status,omitzero" required:"false" doc:"Of a mock's response."`

	Method     string            `json:"method,omitempty" doc:"CONNECT for a tunnel, of whose requests the proxy sees nothing."`
	Path       string            `json:"path,omitempty" doc:"With the query."`
	Headers    map[string]string `json:"headers,omitempty"`
	Body       string            `json:"body,omitempty"`
	BodyBase64 []byte            `json:"body_base64,omitempty" doc:"A body that is not text."`
	Truncated  bool              `json:"truncated,omitzero" required:"false" doc:"Whether the request had more than is recorded here."`
}

// Content returns what is recorded of the call's body, whichever field carries it.
func (c *Call) Content() []byte { return textOrBytes(c.Body, c.BodyBase64) }

// Traffic sums up the calls of a job's last attempt. Its audit trail has each.
type Traffic struct {
	Allowed       int           `json:"allowed"`
	Denied        int           `json:"denied"`
	Mocked        int           `json:"mocked"`
	BytesSent     int64         `json:"bytes_sent" doc:"By the program."`
	BytesReceived int64         `json:"bytes_received"`
	Exhausted     string        `json:"exhausted,omitempty" doc:"The limit, if any, past which the proxy refused or cut off everything."`
	Hosts         []HostTraffic `json:"hosts,omitempty" doc:"In the order of their first calls."`
}

// HostTraffic counts the calls to one host and port that met one decision.
type HostTraffic struct {
	Host     string   `json:"host"`
	Port     int      `json:"port"`
	Decision Decision `json:"decision" enum:"allowed,denied,mocked"`
	Reason   string   `json:"reason,omitempty" doc:"Why the first of them was denied."`
	Calls    int      `json:"calls"`
}
