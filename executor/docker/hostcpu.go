package docker

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
)

// watchHostCPU reports the container's CPU time until ctx ends, for a guest under
// gVisor, which cannot see it. A short program is over before the first look.
func (s *sandbox) watchHostCPU(ctx context.Context, report func(time.Duration)) {
	const cgroupGap, engineGap = 40 * time.Millisecond, 250 * time.Millisecond
	for gap := cgroupGap; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(gap):
		}
		if s.cpuFile == nil {
			c, err := s.backend.engine.ContainerInspect(ctx, s.name)
			if err != nil || c.State == nil {
				continue
			}
			groups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", c.State.Pid)) // the engine may be elsewhere
			s.cpuFile = new(cpuFileOf(string(groups), c.ID))
		}
		used, err := readCPUFile(*s.cpuFile)
		if err != nil {
			gap = engineGap
			used, err = s.engineCPU(ctx)
		}
		if err == nil {
			report(used)
		}
	}
}

// cpuFileOf returns the file that counts a container's CPU time, given the cgroups
// of a process, or nothing if they are not that container's.
func cpuFileOf(groups, id string) (file string) {
	for line := range strings.Lines(groups) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		switch {
		case len(fields) < 3 || !strings.Contains(fields[2], id):
		case slices.Contains(strings.Split(fields[1], ","), "cpuacct"):
			return "/sys/fs/cgroup/cpuacct" + fields[2] + "/cpuacct.usage"
		case fields[1] == "":
			file = "/sys/fs/cgroup" + fields[2] + "/cpu.stat"
		}
	}
	return file
}

func readCPUFile(file string) (time.Duration, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return 0, err
	}
	line, _, _ := strings.Cut(string(text), "\n")
	line, v2 := strings.CutPrefix(line, "usage_usec ")
	n, err := strconv.ParseInt(line, 10, 64)
	if v2 {
		return time.Duration(n) * time.Microsecond, err
	}
	return time.Duration(n), err
}

// engineCPU takes up to a second on an engine older than version 25.
func (s *sandbox) engineCPU(ctx context.Context) (time.Duration, error) {
	answer, err := s.backend.engine.ContainerStatsOneShot(ctx, s.name)
	if err != nil {
		return 0, err
	}
	defer answer.Body.Close()
	var stats container.StatsResponse
	if err := json.NewDecoder(answer.Body).Decode(&stats); err != nil {
		return 0, err
	}
	if stats.CPUStats.CPUUsage.TotalUsage == 0 {
		return 0, fmt.Errorf("the engine has no CPU time for %s", s.name)
	}
	return time.Duration(stats.CPUStats.CPUUsage.TotalUsage), nil
}
