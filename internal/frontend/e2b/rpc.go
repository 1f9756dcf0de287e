package e2b

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"

	"connectrpc.com/connect"

	"github.com/mayfly-fleet/mayfly/internal/service"
)

// maxMessageBytes leaves room for the most input that one call sends, in base64.
const maxMessageBytes = service.MaxInputBytes * 3 / 2

var rpcOptions = connect.WithHandlerOptions(connect.WithReadMaxBytes(maxMessageBytes), connect.WithCompression("gzip", nil, nil))

var codes = map[int]connect.Code{
	http.StatusBadRequest:            connect.CodeInvalidArgument,
	http.StatusUnprocessableEntity:   connect.CodeInvalidArgument,
	http.StatusRequestEntityTooLarge: connect.CodeOutOfRange,
	http.StatusForbidden:             connect.CodePermissionDenied,
	http.StatusNotFound:              connect.CodeNotFound,
	http.StatusConflict:              connect.CodeFailedPrecondition,
	http.StatusTooManyRequests:       connect.CodeResourceExhausted,
	http.StatusNotImplemented:        connect.CodeUnimplemented,
	http.StatusBadGateway:            connect.CodeUnavailable,
	http.StatusServiceUnavailable:    connect.CodeUnavailable,
	http.StatusGatewayTimeout:        connect.CodeDeadlineExceeded,
}

// rpcError returns err, which may be nil, as a client of Connect is told of it.
func (v *visit) rpcError(ctx context.Context, err error) error {
	if _, coded := errors.AsType[*connect.Error](err); coded || err == nil {
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	refusal := v.explain(ctx, err)
	code := cmp.Or(codes[refusal.Status], connect.CodeInternal)
	if refusal.Status == http.StatusConflict && aboutPath(refusal) {
		code = connect.CodeAlreadyExists
	}
	return connect.NewError(code, errors.New(refusal.Detail))
}

func unary[In, Out any](mux *http.ServeMux, procedure string, call func(*visit, context.Context, *In) (*Out, error)) {
	mux.Handle(procedure, withWholeBody(connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, in *In) (*Out, error) {
		out, err := call(visitOf(ctx), ctx, in)
		return out, visitOf(ctx).rpcError(ctx, err)
	}, rpcOptions)))
}

func streaming[In, Out any](mux *http.ServeMux, procedure string, call func(*visit, context.Context, *In, func(*Out) error) error) {
	mux.Handle(procedure, withWholeBody(connect.NewServerStreamHandlerSimple(procedure, func(ctx context.Context, in *In, out *connect.ServerStream[Out]) error {
		return visitOf(ctx).rpcError(ctx, call(visitOf(ctx), ctx, in, out.Send))
	}, rpcOptions)))
}

// withWholeBody reads a request before Connect does, so that its size counts among the bytes in flight.
func withWholeBody(next http.Handler) handler {
	return func(v *visit, w http.ResponseWriter, r *http.Request) error {
		body, err := v.receive(r.Body).ReadAll(maxMessageBytes)
		if err != nil {
			return err
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, r)
		return nil
	}
}
