package policy

// Response is what a mock sends back.
type Response struct {
	DelayMS int64             `json:"delay_ms,omitzero" yaml:"delay_ms" required:"false" doc:"How long to wait first."`
	Status  int               `json:"status,omitzero" yaml:"status" required:"false" doc:"200 when left out."`
	Headers map[string]string `json:"headers,omitempty" yaml:"headers"`
	Body    string            `json:"body,omitempty" yaml:"body"`
	Break   Break             `json:"break,omitempty" yaml:"break" enum:"before,during" doc:"Drop the connection, before the response or half way through its body."`
}

// Break is a point at which a mock drops its connection.
type Break string

// The breaks.
const (
	BreakBefore Break = "before"
	BreakDuring Break = "during"
)
