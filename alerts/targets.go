package alerts

import (
	"fmt"
	"slices"
	"time"

	"github.com/vagus/vagus/internal/store"
	"github.com/vagus/vagus/query/queries"
)

// perTarget's window holds two samples of a target that is scraped every two minutes.
func perTarget(by ...string) queries.Scope {
	return queries.Scope{By: append([]string{store.LabelService, store.LabelEnvironment, "instance"}, by...), Window: "5m"}
}

// above compares two gauges. A limit of zero is none.
func above(share float64, s queries.Scope, used, limit string) string {
	return fmt.Sprintf("%s / (%s > 0) > %g", s.SumOf(used), s.SumOf(limit), share)
}

// targetRules are for what the agent scrapes. All are warnings: it is a service's own signals that show whether users suffer.
func targetRules() []shippedRule {
	rules := slices.Concat(agentRules(), hostRules(), cacheRules(), programRules())
	for i := range rules {
		rules[i].severity = warning
	}
	return rules
}

func agentRules() []shippedRule {
	host := perTarget().Where(`kind="host"`)
	return []shippedRule{{
		name: "TargetDown", wait: time.Minute,
		expr:    perTarget("kind").Where(`kind!=""`).SumOf("up") + " == 0",
		summary: "The {{ $labels.kind }} target {{ $labels.instance }} cannot be scraped.",
		advice:  `The program is down, hangs, or answers in another format. The log of the agent that scrapes it has the cause.`,
	}, {
		name:    "HostSilent",
		expr:    fmt.Sprintf("%s unless %s", host.Over("1h").MaxOf("up"), host.MaxOf("up")),
		summary: "The agent on {{ $labels.instance }} has sent nothing for five minutes.",
		advice: `The host or its agent is down, or cannot reach Vagus. In the last case its data waits in its spool.
If the host was retired, the alert ends by itself within an hour.`,
	}, {
		name: "SpoolFilling", wait: 5 * time.Minute,
		expr:    above(0.8, perTarget(), "vagus_spool_bytes", "vagus_spool_budget_bytes"),
		summary: "The spool of the agent at {{ $labels.instance }} is {{ $value | humanizePercentage }} full.",
		advice: `The agent takes data in faster than it can forward it, or the folder spool/rejected has grown.
When the spool is full the agent refuses new data. Look at its log, or raise forward.spool.`,
	}}
}

func hostRules() []shippedRule {
	mounts, containers := perTarget("system_filesystem_mountpoint"), perTarget("container_id")
	full := func(metric string) string {
		return fmt.Sprintf("%s / %s > 0.9", mounts.Where(`system_filesystem_state="used"`).SumOf(metric), mounts.SumOf(metric))
	}
	const cpu, periods = "system_cpu_time_seconds_total", "container_cpu_throttling_data_periods_total"
	return []shippedRule{{
		name: "HostCPUBusy", wait: 15 * time.Minute,
		expr:    fmt.Sprintf("%s / %s > 0.9", perTarget().Where(`cpu_mode!~"idle|iowait"`).RateOf(cpu), perTarget().RateOf(cpu)),
		summary: "{{ $labels.instance }} has used {{ $value | humanizePercentage }} of its CPU for a quarter of an hour.",
		advice:  `Work on this host waits for a core. Find the process that has grown, or move load elsewhere.`,
	}, {
		name: "HostMemoryLow", wait: 5 * time.Minute,
		expr: fmt.Sprintf("%s > 0.95 or %s > 0.1", perTarget().SumOf("system_memory_utilization_ratio"),
			perTarget().Where(`system_psi_resource="memory"`, `system_psi_stall_type="full"`).RateOf("system_linux_psi_time_seconds_total")),
		summary: "{{ $labels.instance }} is running out of memory.",
		advice:  `Under 5% of the memory is available, or all tasks wait for memory a tenth of the time. The kernel will soon kill a process.`,
	}, {
		name: "HostDiskFull", wait: 5 * time.Minute,
		expr:    full("system_filesystem_usage_bytes") + " or " + full("system_filesystem_inodes_usage"),
		summary: "{{ $labels.system_filesystem_mountpoint }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} full.",
		advice:  `Over 90% of the file system's space or inodes are in use. Delete what has grown, or enlarge it.`,
	}, {
		name: "ContainerMemoryHigh", wait: 5 * time.Minute,
		expr:    above(0.9, containers, "container_memory_working_set_bytes", "container_memory_usage_limit_bytes"),
		summary: "The container {{ $labels.container_id }} on {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory limit.",
		advice:  `At the limit the kernel kills the container. Raise the limit, or look for a leak.`,
	}, {
		name: "ContainerThrottled", wait: 15 * time.Minute,
		expr:    fmt.Sprintf("%s / (%s > 0) > 0.25", containers.RateOf("container_cpu_throttling_data_throttled_periods_total"), containers.RateOf(periods)),
		summary: "The container {{ $labels.container_id }} on {{ $labels.instance }} is throttled in {{ $value | humanizePercentage }} of its periods.",
		advice:  `The container is paused whenever it has used its CPU quota, which adds to its latency. Raise its CPU limit.`,
	}}
}

func cacheRules() []shippedRule {
	each := perTarget()
	gets := each.Where(`operation="get"`)
	misses := gets.Where(`type="miss"`).RateOf("memcached_operations_total")
	return []shippedRule{{
		name: "MemcachedThrashing", wait: 10 * time.Minute,
		expr:    fmt.Sprintf("%s / %s > 0.5 and %s > 1", misses, gets.RateOf("memcached_operations_total"), each.RateOf("memcached_evictions_total")),
		summary: "memcached at {{ $labels.instance }} is evicting items, and {{ $value | humanizePercentage }} of its gets miss.",
		advice:  `The cache is too small for what is asked of it, so its load falls on the database. Give it more memory (-m).`,
	}, {
		name: "CacheConnectionsHigh", wait: 2 * time.Minute,
		expr: above(0.9, each, "memcached_connections_current", "memcached_connections_limit") + " or " +
			above(0.9, each, "redis_clients_connected", "redis_clients_limit"),
		summary: "{{ $labels.service }} at {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its connections.",
		advice:  `New clients will soon be refused. Look for a client that leaks connections, or raise memcached's -c or Redis's maxclients.`,
	}, {
		name: "RedisMemoryFull", wait: 5 * time.Minute,
		// A cache is meant to be full, and shows that by evicting.
		expr:    fmt.Sprintf("%s unless %s > 0", above(0.95, each, "redis_memory_used_bytes", "redis_maxmemory_bytes"), each.Over("1h").RateOf("redis_keys_evicted_total")),
		summary: "Redis at {{ $labels.instance }} uses {{ $value | humanizePercentage }} of maxmemory, and evicts nothing.",
		advice:  `At the limit Redis refuses writes. Raise maxmemory, or set a maxmemory-policy that evicts.`,
	}, {
		name: "RedisNotDurable", wait: 2 * time.Minute,
		expr:    fmt.Sprintf("%s == 0 or %s == 0", each.SumOf("redis_replication_link_up"), each.SumOf("redis_rdb_last_save_ok")),
		summary: "Redis at {{ $labels.instance }} has lost its primary, or cannot save.",
		advice:  `A replica without its primary serves old data, and a primary that cannot save refuses writes. Redis's log has the cause.`,
	}}
}

func programRules() []shippedRule {
	each := perTarget()
	groups := queries.Scope{By: []string{store.LabelService, store.LabelEnvironment, "group", "topic"}, Window: "5m"}
	lag := func(s queries.Scope) string {
		return s.Aggregate("max", s.Each("last_over_time", "kafka_consumer_group_lag_sum"))
	}
	return []shippedRule{{
		name: "JVMHeapFull", wait: 5 * time.Minute,
		expr:    above(0.9, perTarget("jvm_memory_pool_name").Where(`jvm_memory_pool_name=~".*(Old|Tenured).*|ZHeap|Shenandoah"`), "jvm_memory_used_after_last_gc_bytes", "jvm_memory_limit_bytes"),
		summary: "The heap of {{ $labels.service }} at {{ $labels.instance }} is {{ $value | humanizePercentage }} full after a collection.",
		advice:  `What is still in use nearly fills the heap, so an OutOfMemoryError is near. Take a heap dump, or raise -Xmx.`,
	}, {
		name: "JVMCollectingTooMuch", wait: 5 * time.Minute,
		expr:    each.Where(`jvm_gc_name!~".*(Cycles|Concurrent).*"`).RateOf("jvm_gc_duration_seconds_sum") + " > 0.1",
		summary: "{{ $labels.service }} at {{ $labels.instance }} is paused for collections {{ $value | humanizePercentage }} of the time.",
		advice:  `The heap is too small for how much the program allocates. Raise -Xmx, or profile its allocations.`,
	}, {
		name: "TomcatThreadsBusy", wait: 2 * time.Minute,
		expr:    above(0.9, perTarget("tomcat_thread_pool_name"), "tomcat_thread_busy_count", "tomcat_thread_limit"),
		summary: "Tomcat at {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its threads.",
		advice:  `Further requests will queue. Threads are usually held by a slow dependency: run "vagus why SERVICE".`,
	}, {
		name: "NginxDroppingConnections", wait: time.Minute,
		expr:    fmt.Sprintf("%s - %s >= 10", each.IncreaseOf("nginx_connections_accepted_total"), each.IncreaseOf("nginx_connections_handled_total")),
		summary: "nginx at {{ $labels.instance }} is dropping connections.",
		advice:  `It accepts connections that it has no room for. Raise worker_connections, and the limit on open files.`,
	}, {
		name: "ConsumerLagGrowing", wait: 10 * time.Minute,
		expr:    fmt.Sprintf("%s > 1000 and %s > 1.1 * %s", lag(groups), lag(groups), lag(groups.Ago("10m"))),
		summary: "The group {{ $labels.group }} is {{ $value | humanize }} records behind on {{ $labels.topic }}, and falling further back.",
		advice:  `Its consumers are stopped, stuck on a record, or too few. If the group was retired, delete it in Kafka.`,
	}, {
		name: "OpenFilesHigh", wait: 5 * time.Minute,
		expr:    above(0.9, each, "process_open_fds", "process_max_fds") + " or " + above(0.9, each, "jvm_file_descriptor_count", "jvm_file_descriptor_limit"),
		summary: "{{ $labels.service }} at {{ $labels.instance }} has {{ $value | humanizePercentage }} of the files open that it may.",
		advice:  `At the limit it can take no connection. Look for a leak, or raise the limit.`,
	}}
}
