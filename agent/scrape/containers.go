package scrape

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

var containerID = regexp.MustCompile(`^(?:docker-|cri-containerd-|crio-|libpod-)?([0-9a-f]{12})[0-9a-f]{52}(?:\.scope)?$`)

// readContainers gives the use and limits of the container that the agent runs in, as "self", and of those below it.
func readContainers(s *sheet, root string) {
	tree, read := root, cgroup.readV2
	if _, err := os.Stat(root + "/cgroup.controllers"); err != nil {
		tree, read = root+"/memory", cgroup.readV1
	}
	read(cgroup{s, root, ".", "self"})
	const deepest = 5 // kubelet.slice/kubepods.slice/burstable.slice/pod.slice/container.scope
	_ = fs.WalkDir(os.DirFS(tree), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil //nolint:nilerr // containers end while they are listed
		}
		id := containerID.FindStringSubmatch(entry.Name())
		if id != nil {
			read(cgroup{s, root, path, id[1]})
		}
		if id != nil || strings.Count(path, "/")+1 >= deepest || strings.HasSuffix(path, ".service") || path == "user.slice" {
			return fs.SkipDir
		}
		return nil
	})
}

type cgroup struct {
	*sheet
	root, path, id string
}

// words returns the content of one of the group's files. Version 1 has a tree for each controller.
func (c cgroup) words(controller, file string) []string {
	text, _ := os.ReadFile(filepath.Join(c.root, controller, c.path, file)) // the controller may be off
	return strings.Fields(string(text))
}

// number returns the word after key, or the first if key is "". It is -1 where there is none, as for "max".
func number(words []string, key string) float64 {
	for i, word := range words {
		if key == "" || i > 0 && words[i-1] == key {
			if value, err := strconv.ParseFloat(word, 64); err == nil {
				return value
			}
			break
		}
	}
	return -1
}

func (c cgroup) note(m measure, value float64) {
	if value >= 0 {
		c.add(m, value, []string{"container.id", c.id})
	}
}

func (c cgroup) readV2() {
	usage := number(c.words("", "memory.current"), "")
	if usage < 0 {
		return // the root of a host's tree is no container
	}
	cpu, quota := c.words("", "cpu.stat"), c.words("", "cpu.max")
	c.noteMemory(usage, number(c.words("", "memory.stat"), "inactive_file"), number(c.words("", "memory.max"), ""), number(c.words("", "memory.events"), "oom_kill"))
	c.noteCPU(cpu, number(cpu, "usage_usec")/1e6, number(quota, ""), number(quota[min(len(quota), 1):], ""))
}

func (c cgroup) readV1() {
	limit := number(c.words("memory", "memory.limit_in_bytes"), "")
	if limit > 1<<62 { // its way to say that there is none
		limit = -1
	}
	quota := number(c.words("cpu", "cpu.cfs_quota_us"), "")
	if c.path == "." && limit < 0 && quota < 0 {
		return
	}
	c.noteMemory(number(c.words("memory", "memory.usage_in_bytes"), ""), number(c.words("memory", "memory.stat"), "total_inactive_file"),
		limit, number(c.words("memory", "memory.oom_control"), "oom_kill"))
	c.noteCPU(c.words("cpu", "cpu.stat"), number(c.words("cpuacct", "cpuacct.usage"), "")/1e9, quota, number(c.words("cpu", "cpu.cfs_period_us"), ""))
}

func (c cgroup) noteMemory(usage, reclaimable, limit, kills float64) {
	c.note(gauge("container.memory.working_set", "By"), usage-max(reclaimable, 0))
	c.note(gauge("container.memory.usage.limit", "By"), limit)
	c.note(counter("container.memory.oom_kills", "{kill}"), kills)
}

func (c cgroup) noteCPU(stat []string, seconds, quota, period float64) {
	c.note(counter("container.cpu.time", "s"), seconds)
	c.note(counter("container.cpu.throttling_data.periods", "{period}"), number(stat, "nr_periods"))
	c.note(counter("container.cpu.throttling_data.throttled_periods", "{period}"), number(stat, "nr_throttled"))
	if period > 0 {
		c.note(gauge("container.cpu.limit", "{cpu}"), quota/period)
	}
}
