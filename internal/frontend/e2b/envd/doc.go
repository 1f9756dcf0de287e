// Package envd has the messages of E2B's process and filesystem services.
//
// After a change to envd.proto, run `go generate` here. It needs protoc and its standard .proto
// files (Debian's protobuf-compiler and libprotobuf-dev), and on the PATH what
// `go install google.golang.org/protobuf/cmd/protoc-gen-go` builds.
package envd

//go:generate protoc --go_out=. --go_opt=paths=source_relative envd.proto
