package e2b

import (
	"context"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mayfly-fleet/mayfly/internal/frontend/e2b/envd"
	"github.com/mayfly-fleet/mayfly/internal/service"
	"github.com/mayfly-fleet/mayfly/jobs"
)

const (
	// keepAliveEvery is well under the minute after which proxies drop a silent answer.
	keepAliveEvery = 15 * time.Second
	// settleTime lets a change that a client has just made reach its watch.
	settleTime = 100 * time.Millisecond
	// maxLinks bounds the links that one call follows.
	maxLinks = 256
	// withEntries follows the id of a watch whose changes come with their entries.
	withEntries = "+entries"
)

var (
	fileTypes = map[jobs.EntryType]envd.FileType{
		jobs.FileEntry: envd.FileType_FILE_TYPE_FILE, jobs.FolderEntry: envd.FileType_FILE_TYPE_DIRECTORY, jobs.LinkEntry: envd.FileType_FILE_TYPE_SYMLINK,
	}
	fileModes  = map[jobs.EntryType]fs.FileMode{jobs.FolderEntry: fs.ModeDir, jobs.LinkEntry: fs.ModeSymlink}
	eventTypes = map[jobs.FileOp]envd.EventType{
		jobs.FileCreated: envd.EventType_EVENT_TYPE_CREATE, jobs.FileWritten: envd.EventType_EVENT_TYPE_WRITE,
		jobs.FileRemoved: envd.EventType_EVENT_TYPE_REMOVE, jobs.FileRenamed: envd.EventType_EVENT_TYPE_RENAME,
		jobs.FileChmod: envd.EventType_EVENT_TYPE_CHMOD,
	}
)

func (f *Frontend) routeFilesystem() {
	const prefix = "/filesystem.Filesystem/"
	unary(f.inside, prefix+"Stat", (*visit).stat)
	unary(f.inside, prefix+"ListDir", (*visit).listDir)
	unary(f.inside, prefix+"MakeDir", (*visit).makeDir)
	unary(f.inside, prefix+"Move", (*visit).move)
	unary(f.inside, prefix+"Remove", (*visit).remove)
	streaming(f.inside, prefix+"WatchDir", (*visit).watchDir)
	unary(f.inside, prefix+"CreateWatcher", (*visit).createWatcher)
	unary(f.inside, prefix+"GetWatcherEvents", (*visit).getWatcherEvents)
	unary(f.inside, prefix+"RemoveWatcher", (*visit).removeWatcher)
	f.inside.Handle("GET /files", handler((*visit).download))
	f.inside.Handle("POST /files", handler((*visit).upload))
}

// text makes a name from the sandbox valid in a message of Protocol Buffers.
func text(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }

func (v *visit) entryOf(ctx context.Context, e jobs.Entry) *envd.Entry {
	bits, _ := strconv.ParseUint(e.Mode, 8, 12) // zero if it is malformed
	mode := fs.FileMode(bits).Perm()
	entry := &envd.Entry{
		Name: text(path.Base(e.Path)), Path: text(e.Path), Type: fileTypes[e.Type], Size: e.Size, Mode: uint32(mode),
		Permissions: (fileModes[e.Type] | mode).String(), Owner: text(e.Owner), Group: text(e.Group), ModifiedTime: timestamppb.New(e.Modified),
	}
	// A link has the type of what it leads to, since older SDKs drop one that has its own.
	for e.Type == jobs.LinkEntry {
		target := e.Target
		if !path.IsAbs(target) {
			target = path.Join(path.Dir(e.Path), target)
		}
		entry.IsSymlink, entry.SymlinkTarget = true, new(text(target))
		v.links++
		if v.links > maxLinks {
			break
		}
		found, err := v.service.SandboxEntries(ctx, v.caller, v.at(target), 0)
		if err != nil { // it leads nowhere
			break
		}
		e, entry.Type = found[0], fileTypes[found[0].Type]
	}
	return entry
}

func (v *visit) entryResponse(ctx context.Context, entry jobs.Entry, err error) (*envd.EntryResponse, error) {
	return &envd.EntryResponse{Entry: v.entryOf(ctx, entry)}, err
}

func (v *visit) stat(ctx context.Context, in *envd.PathRequest) (*envd.EntryResponse, error) {
	entries, err := v.service.SandboxEntries(ctx, v.caller, v.at(in.GetPath()), 0)
	if err != nil {
		return nil, err
	}
	return v.entryResponse(ctx, entries[0], nil)
}

func (v *visit) listDir(ctx context.Context, in *envd.PathRequest) (*envd.EntryList, error) {
	entries, err := v.service.SandboxEntries(ctx, v.caller, v.at(in.GetPath()), max(int(in.GetDepth()), 1))
	list := new(envd.EntryList)
	for _, entry := range entries {
		list.Entries = append(list.Entries, v.entryOf(ctx, entry))
	}
	return list, err
}

func (v *visit) makeDir(ctx context.Context, in *envd.PathRequest) (*envd.EntryResponse, error) {
	entry, err := v.service.MakeSandboxFolder(ctx, v.caller, v.at(in.GetPath()))
	return v.entryResponse(ctx, entry, err)
}

// move makes the new parent if that is what is missing, as E2B does.
func (v *visit) move(ctx context.Context, in *envd.MoveRequest) (*envd.EntryResponse, error) {
	from, to := v.at(in.GetSource()), v.resolve(in.GetDestination())
	entry, err := v.service.RenameSandboxFile(ctx, v.caller, from, to)
	if !service.IsKind(err, service.NotFound) {
		return v.entryResponse(ctx, entry, err)
	}
	if _, err := v.service.SandboxEntries(ctx, v.caller, from, 0); err != nil {
		return nil, err
	}
	if _, err := v.service.MakeSandboxFolder(ctx, v.caller, v.at(path.Dir(to))); err != nil {
		return nil, err
	}
	entry, err = v.service.RenameSandboxFile(ctx, v.caller, from, to)
	return v.entryResponse(ctx, entry, err)
}

func (v *visit) remove(ctx context.Context, in *envd.PathRequest) (*emptypb.Empty, error) {
	if in.GetPath() == "" { // which would be the whole home
		return nil, jobs.Invalid("path", "is empty")
	}
	if err := v.service.RemoveSandboxFile(ctx, v.caller, v.at(in.GetPath())); err != nil && !service.IsKind(err, service.NotFound) {
		return nil, err
	}
	return new(emptypb.Empty), nil
}

func (v *visit) createWatcher(ctx context.Context, in *envd.WatchRequest) (*envd.Watcher, error) {
	watch, err := v.service.WatchSandboxFolder(ctx, v.caller, v.at(in.GetPath()), in.GetRecursive())
	if err != nil {
		return nil, err
	}
	if in.GetIncludeEntry() {
		watch.ID += withEntries
	}
	return &envd.Watcher{WatcherId: watch.ID}, nil
}

func (v *visit) getWatcherEvents(ctx context.Context, in *envd.Watcher) (*envd.ChangeList, error) {
	changes, err := v.changes(ctx, in, settleTime)
	return &envd.ChangeList{Events: changes}, err
}

func (v *visit) removeWatcher(ctx context.Context, in *envd.Watcher) (*emptypb.Empty, error) {
	id := strings.TrimSuffix(in.GetWatcherId(), withEntries)
	return new(emptypb.Empty), v.service.EndSandboxWatch(ctx, v.caller, v.box.ID, id)
}

func (v *visit) changes(ctx context.Context, watcher *envd.Watcher, wait time.Duration) ([]*envd.Change, error) {
	id, stat := strings.CutSuffix(watcher.GetWatcherId(), withEntries)
	seen, err := v.service.SandboxChanges(ctx, v.caller, v.box.ID, id, wait)
	if err != nil {
		return nil, err
	}
	changes := make([]*envd.Change, len(seen.Changes))
	for i, change := range seen.Changes {
		name := strings.TrimPrefix(strings.TrimPrefix(change.Path, seen.Folder), "/")
		changes[i] = &envd.Change{Name: text(name), Type: eventTypes[change.Op]}
		if stat && change.Op != jobs.FileRemoved && change.Op != jobs.FileRenamed {
			if entries, err := v.service.SandboxEntries(ctx, v.caller, v.at(change.Path), 0); err == nil { // it may be gone again
				changes[i].Entry = v.entryOf(ctx, entries[0])
			}
		}
	}
	return changes, nil
}

func (v *visit) watchDir(ctx context.Context, in *envd.WatchRequest, send func(*envd.WatchEvent) error) error {
	watcher, err := v.createWatcher(ctx, in)
	if err != nil {
		return err
	}
	defer func() { _, _ = v.removeWatcher(context.WithoutCancel(ctx), watcher) }() // or else it lapses
	for events := []*envd.WatchEvent{{Start: new(emptypb.Empty)}}; ; {
		for _, event := range events {
			if err := send(event); err != nil {
				return err
			}
		}
		changes, err := v.changes(ctx, watcher, keepAliveEvery)
		if err != nil {
			return err
		}
		events = nil
		for _, change := range changes {
			events = append(events, &envd.WatchEvent{Filesystem: change})
		}
		if len(events) == 0 {
			events = append(events, &envd.WatchEvent{Keepalive: new(emptypb.Empty)})
		}
	}
}
