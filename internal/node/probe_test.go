package node

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestProbe(t *testing.T) {
	answer := func(status int) http.Handler {
		mux := http.NewServeMux()
		mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
		return mux
	}
	port := func(server *httptest.Server) string {
		t.Cleanup(server.Close)
		_, port, _ := net.SplitHostPort(server.Listener.Addr().String())
		return ":" + port
	}
	plain, secure := port(httptest.NewServer(answer(http.StatusOK))), port(httptest.NewTLSServer(answer(http.StatusOK)))
	sick := port(httptest.NewServer(answer(http.StatusServiceUnavailable)))
	for _, c := range []struct {
		addr          string
		secure, ready bool
	}{
		{"127.0.0.1" + plain, false, true},
		{plain, false, true},
		{"0.0.0.0" + plain, false, true},
		{"[::]" + secure, true, true},
		{plain, true, false},
		{sick, false, false},
		{"no port", false, false},
	} {
		if err := Probe(t.Context(), c.addr, c.secure); (err == nil) != c.ready {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
