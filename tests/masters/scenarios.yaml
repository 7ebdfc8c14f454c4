# Each scenario runs through both drivers, at a heartbeat of 1 s and a TTL of 2 s.
# Masters are up at A to D (IPv4) and V (IPv6); nothing listens at X.
#
#   crash, hang, unplug, refuse, start: MASTER     slow: [MASTER, SECONDS]
#   dns: {NAME: [MASTERS]}    srv: {NAME: [[HOST, PRIORITY]]}    resolver: fail | hang | restore
#   list: [MASTERS]                       set_masters()
#   wait: SECONDS
#   reach: [MASTERS], within: SECONDS     exactly these are in use by then
#   stay: [MASTERS], for: SECONDS         these are in use throughout, on the same links
#   events: [...]                         every connect and disconnect since the last such step
#   dials: {MASTER: [LEAST, MOST]}        since the last such step
#
# `table: true` marks the recovery times that the manual promises. These are run with the fault
# at many points of the heartbeat, the TTL and the backoff.

killed with a standby listed:
  table: true
  masters: [A, B]
  steps:
    - {reach: [A], within: 0.05}
    - {wait: 3}
    - {crash: A}
    - {reach: [B], within: 0.05}
    - events: [connected A start, disconnected A broken, connected B recovery]

killed unnoticed until the next ping:
  table: true
  masters: [A, B]
  reader: false
  steps:
    - {wait: 3}
    - {crash: A}
    - {reach: [B], within: 1}

frozen:
  table: true
  masters: [A, B]
  steps:
    - {wait: 3}
    - {hang: A}
    - {reach: [B], within: 4.1}
    - events: [connected A start, disconnected A silent, connected B recovery]

killed and re-pointed long after:
  table: true
  masters: [m.test]
  dns: {m.test: [A]}
  steps:
    - {reach: [A], within: 0.05}
    - {crash: A}
    - {wait: 40}
    - {dns: {m.test: [B]}}
    - {reach: [B], within: 2.1}

unplugged and re-pointed:
  table: true
  masters: [m.test]
  dns: {m.test: [A]}
  steps:
    - {reach: [A], within: 0.05}
    - {unplug: A}
    - {wait: 8}
    - {dns: {m.test: [B]}}
    - {reach: [B], within: 2.4}

re-pointed while healthy:
  table: true
  masters: [m.test]
  dns: {m.test: [A]}
  steps:
    - {wait: 3}
    - {dns: {m.test: [B]}}
    - {reach: [B], within: 2.1}
    - events: [connected A start, connected B dns, disconnected A dns]

preferred master returns from a crash:
  table: true
  masters: [A, B]
  policy: failback
  steps:
    - {wait: 2}
    - {crash: A}
    - {wait: 20}
    - events: [connected A start, disconnected A broken, connected B recovery]
    - {start: A}
    - {stay: [B], for: 1.9}
    - {reach: [A], within: 3.2}
    - events: [connected A failback, disconnected B failback]

preferred master is plugged in again:
  table: true
  masters: [A, B]
  policy: failback
  steps:
    - {unplug: A}
    - {wait: 20}
    - {start: A}
    - {reach: [A], within: 5}

preferred master is restarted again and again:
  table: true
  masters: [A, B]
  policy: failback
  steps:
    - {wait: 0.1}
    - {crash: A}
    - {wait: 7}
    - {start: A}
    - {reach: [A], within: 5.05}
    - {wait: 5}
    - {crash: A}
    - {wait: 7}
    - {start: A}
    - {reach: [A], within: 5.05}
    - {wait: 5}
    - {hang: A}
    - {wait: 7}
    - {start: A}
    - {reach: [A], within: 5.05}
    - {wait: 10}
    - {crash: A}
    - {wait: 7}
    - {start: A}
    - {reach: [A], within: 5.05}

preferred master dies just after a failback, once:
  table: true
  masters: [A, B]
  policy: failback
  steps:
    - {crash: A}
    - {wait: 7}
    - {start: A}
    - {reach: [A], within: 5.05}
    - {crash: A}
    - {wait: 7}
    - {start: A}
    - {reach: [A], within: 6}

killed as soon as reached, after a long outage:
  table: true
  masters: [A, B]
  steps:
    - {crash: A}
    - {crash: B}
    - {wait: 30}
    - {start: B}
    - {reach: [B], within: 5.05}
    - {start: A}
    - {crash: B}
    - {reach: [A], within: 0.05}
    - {start: B}
    - {crash: A}
    - {reach: [B], within: 0.05}
    - {start: A}
    - {crash: B}
    - {reach: [A], within: 0.05}
    - {crash: A}
    - {wait: 0}
    - {start: A}
    - {reach: [A], within: 3}

re-pointed back to an address that had been frozen:
  table: true
  masters: [m.test]
  dns: {m.test: [A]}
  steps:
    - {hang: A}
    - {wait: 42}
    - {dns: {m.test: [B]}}
    - {reach: [B], within: 2.3}
    - {start: A}
    - {crash: B}
    - {dns: {m.test: [A]}}
    - {reach: [A], within: 2.1}

re-pointed to an address that had failed under another name:
  table: true
  masters: [a.test, b.test]
  dns: {a.test: [A], b.test: [B]}
  steps:
    - {crash: A}
    - {crash: B}
    - {wait: 30}
    - {start: B}
    - {dns: {a.test: [B]}}
    - {reach: [B], within: 2.1}

standby that returned a moment ago:
  table: true
  masters: [A, B]
  policy: failback
  steps:
    - {crash: A}
    - {wait: 20}
    - {start: A}
    - {crash: B}
    - {reach: [A], within: 0.05}

no failback unless asked for:
  masters: [A, B]
  steps:
    - {crash: A}
    - {reach: [B], within: 0.05}
    - {start: A}
    - {stay: [B], for: 20}
    - dials: {A: [1, 1], B: [1, 1]}

failover keeps to the order listed:
  masters: [A, B, C]
  steps:
    - {crash: A}
    - {wait: 5}
    - {start: A}
    - {crash: B}
    - {reach: [A], within: 0.05}
    - dials: {C: [0, 0]}

frozen first master at the start:
  masters: [A, B]
  steps:
    - {hang: A}
    - {reach: [B], within: 0.3}
    - events: [connected B start]

dead first addresses at the start:
  masters: [m.test]
  dns: {m.test: [X, A, B]}
  steps:
    - {unplug: A}
    - {reach: [B], within: 0.3}

slow first master keeps its head start:
  masters: [A, B]
  steps:
    - {slow: [A, 0.1]}
    - {reach: [A], within: 0.25}
    - dials: {B: [0, 0]}

slow master is not given up on:
  masters: [A, X]
  steps:
    - {slow: [A, 0.9]}
    - {reach: [A], within: 1.9}
    - {stay: [A], for: 10}

a master that refuses dials keeps its links:
  masters: [A, B]
  steps:
    - {reach: [A], within: 0.05}
    - {refuse: A}
    - {stay: [A], for: 5}

two misses are forgiven:
  masters: [A, B]
  steps:
    - {wait: 0.5}
    - {hang: A}
    - {stay: [A], for: 3}
    - {start: A}
    - {stay: [A], for: 2}
    - {hang: A}
    - {stay: [A], for: 3}
    - {start: A}
    - {stay: [A], for: 5}

all are down and the last returns:
  masters: [A, B, C]
  steps:
    - {crash: A}
    - {hang: B}
    - {crash: C}
    - {stay: [], for: 60}
    - dials: {A: [16, 25], B: [12, 20], C: [16, 25]}
    - {start: C}
    - {reach: [C], within: 5.3}

backoff starts afresh once the master has answered:
  masters: [A]
  steps:
    - {crash: A}
    - {wait: 30}
    - {start: A}
    - {reach: [A], within: 5.05}
    - {wait: 1.5}
    - {crash: A}
    - {start: A}
    - {wait: 0.01}
    - {reach: [A], within: 0.1}

accepting is not answering:
  masters: [A]
  steps:
    - {hang: A}
    - {stay: [], for: 30}
    - dials: {A: [1, 12]}
    - {stay: [], for: 60}
    - dials: {A: [12, 18]}

flapping master soon stops attracting the agent:
  masters: [A, B]
  policy: failback
  steps:
    - {crash: A}
    - {wait: 2}
    - {start: A}
    - {reach: [A], within: 5}
    - {wait: 1.5}
    - {crash: A}
    - {wait: 2}
    - {start: A}
    - {stay: [B], for: 3.9}
    - {reach: [A], within: 3}
    - {crash: A}
    - {wait: 2}
    - {start: A}
    - {stay: [B], for: 8}
    - {crash: A}
    - {stay: [B], for: 2}
    - {start: A}
    - {stay: [B], for: 8}
    # Once it has stayed up it is trusted, and in time forgiven.
    - {reach: [A], within: 4}
    - {stay: [A], for: 61}
    - {crash: A}
    - {wait: 5}
    - {start: A}
    - {reach: [A], within: 5.05}

probes must be consecutive:
  masters: [A, B]
  policy: failback
  options: {probes: 6}
  steps:
    - {hang: A}
    - {wait: 1}
    - {start: A}
    - {stay: [B], for: 3.5}
    - {hang: A}
    - {stay: [B], for: 2}
    - {start: A}
    - {stay: [B], for: 4.9}
    - {reach: [A], within: 3}

failback goes as far up as it can:
  masters: [A, B, C]
  policy: failback
  steps:
    - {crash: A}
    - {crash: B}
    - {reach: [C], within: 0.05}
    - {start: B}
    - {reach: [B], within: 5}
    - {start: A}
    - {reach: [A], within: 5}

a probe takes over when the link in use dies:
  masters: [A, B]
  policy: failback
  steps:
    - {crash: A}
    - {reach: [B], within: 0.05}
    - {start: A}
    - {wait: 0.5}
    - dials: {A: [2, 2]}
    - {crash: B}
    - {reach: [A], within: 0.05}
    - dials: {A: [0, 0]}

starts while DNS is down:
  masters: [m.test]
  dns: {m.test: [A]}
  steps:
    - {resolver: fail}
    - {stay: [], for: 10}
    - {resolver: restore}
    - {reach: [A], within: 10}

a name that does not resolve is skipped:
  masters: [nowhere.test, B]
  steps:
    - {reach: [B], within: 0.05}

a hanging lookup holds up neither the next master nor heartbeats:
  masters: [m.test, B, C]
  dns: {m.test: [A]}
  steps:
    - {resolver: hang}
    - {reach: [B], within: 0.3}
    - {hang: B}
    - {reach: [C], within: 4.3}

fails over on stale answers while DNS is down:
  masters: [a.test, b.test]
  dns: {a.test: [A], b.test: [B]}
  steps:
    - {reach: [A], within: 0.05}
    - {resolver: fail}
    - {stay: [A], for: 10}
    - {crash: A}
    - {reach: [B], within: 0.05}

a name that vanishes costs no link:
  masters: [m.test, B]
  dns: {m.test: [A]}
  steps:
    - {reach: [A], within: 0.05}
    - {dns: {m.test: []}}
    - {stay: [A], for: 10}

a new address that fails is not moved to:
  masters: [m.test, C]
  dns: {m.test: [A]}
  steps:
    - {reach: [A], within: 0.05}
    - {hang: B}
    - {dns: {m.test: [B]}}
    - {stay: [A], for: 15}
    - {start: B}
    - {reach: [B], within: 3}

a reordered or longer answer changes nothing:
  masters: [m.test]
  policy: failback
  dns: {m.test: [A, B]}
  steps:
    - {reach: [A], within: 0.05}
    - {dns: {m.test: [B, A]}}
    - {stay: [A], for: 6}
    - {dns: {m.test: [C, B, A]}}
    - {stay: [A], for: 6}
    - dials: {A: [1, 1], B: [0, 0], C: [0, 0]}

moving can be turned off:
  masters: [m.test]
  options: {follow_dns: false}
  dns: {m.test: [A]}
  steps:
    - {reach: [A], within: 0.05}
    - {dns: {m.test: [B]}}
    - {stay: [A], for: 10}
    - {crash: A}
    - {reach: [B], within: 0.05}

IPv6 by name:
  masters: [m.test]
  dns: {m.test: [A, V]}
  steps:
    - {reach: [A], within: 0.05}
    - {crash: A}
    - {reach: [V], within: 0.05}

IPv6 as a literal:
  masters: [X, "[2001:DB8::1]:4507"]
  steps:
    - {reach: [V], within: 0.05}

two names for one address are one master:
  masters: [a.test, b.test, C]
  dns: {a.test: [A], b.test: [A]}
  steps:
    - {reach: [A], within: 0.05}
    - {crash: A}
    - {reach: [C], within: 0.05}
    - dials: {A: [1, 1]}

no failback to the address in use:
  masters: [a.test, b.test]
  policy: failback
  dns: {b.test: [A]}
  steps:
    - {reach: [A], within: 0.05}
    - {dns: {a.test: [A]}}
    - {stay: [A], for: 10}
    - dials: {A: [1, 1]}

two names swap addresses:
  masters: [a.test, b.test]
  dns: {a.test: [A], b.test: [B]}
  steps:
    - {reach: [A], within: 0.05}
    - {dns: {a.test: [B], b.test: [A]}}
    - {reach: [B], within: 2.1}
    - {stay: [B], for: 5}

SRV goes by priority, ahead of what is listed after it:
  masters: [_salt._tcp.test, D]
  dns: {a.test: [A], b.test: [B]}
  srv: {_salt._tcp.test: [[b.test, 20], [a.test, 10]]}
  steps:
    - {reach: [A], within: 0.05}
    - {crash: A}
    - {reach: [B], within: 0.05}
    - {crash: B}
    - {reach: [D], within: 0.05}

SRV records change while connected:
  masters: [_salt._tcp.test]
  dns: {a.test: [A], b.test: [B], c.test: [C]}
  srv: {_salt._tcp.test: [[a.test, 10]]}
  steps:
    - {reach: [A], within: 0.05}
    - {srv: {_salt._tcp.test: [[b.test, 5], [a.test, 10]]}}
    - {stay: [A], for: 6}
    - {srv: {_salt._tcp.test: []}}
    - {stay: [A], for: 6}
    - {srv: {_salt._tcp.test: [[c.test, 20], [b.test, 5]]}}
    - {reach: [B], within: 2.1}
    - events: [connected A start, connected B dns, disconnected A dns]

SRV priorities change with failback:
  masters: [_salt._tcp.test]
  policy: failback
  dns: {a.test: [A], b.test: [B]}
  srv: {_salt._tcp.test: [[a.test, 10], [b.test, 20]]}
  steps:
    - {reach: [A], within: 0.05}
    - {srv: {_salt._tcp.test: [[a.test, 30], [b.test, 20]]}}
    - {reach: [B], within: 4.1}

an SRV target is renamed:
  masters: [_salt._tcp.test]
  dns: {a.test: [A], new.test: [A], b.test: [B]}
  srv: {_salt._tcp.test: [[a.test, 10], [b.test, 20]]}
  steps:
    - {reach: [A], within: 0.05}
    - {srv: {_salt._tcp.test: [[new.test, 10], [b.test, 20]]}}
    - {stay: [A], for: 6}
    - {dns: {new.test: [C]}}
    - {reach: [C], within: 2.1}

all active, and the dead delay nobody:
  masters: [A, B, C, D]
  policy: all
  steps:
    - {hang: A}
    - {unplug: B}
    - {reach: [C, D], within: 0.05}
    - {start: A}
    - {start: B}
    - {reach: [A, B, C, D], within: 0.05}
    - {crash: C}
    - {wait: 0.01}
    - {stay: [A, B, D], for: 10}
    - {start: C}
    - {reach: [A, B, C, D], within: 6}

all active, with two names for one address:
  masters: [a.test, b.test]
  policy: all
  dns: {a.test: [A], b.test: [A]}
  steps:
    - {reach: [A], within: 0.05}
    - {stay: [A], for: 3}
    - {dns: {b.test: [B]}}
    - {reach: [A, B], within: 2.1}
    - {dns: {b.test: [A]}}
    - {reach: [A], within: 2.1}
    - dials: {A: [1, 1], B: [1, 1]}

all active, and a link passes to the name that still leads there:
  masters: [a.test, b.test]
  policy: all
  dns: {b.test: [A]}
  steps:
    - {reach: [A], within: 0.05}
    - {dns: {a.test: [A]}}
    - {stay: [A], for: 3}
    - {dns: {b.test: [B]}}
    - {reach: [A, B], within: 2.1}
    - events: [connected A start, connected B dns]
    - {dns: {a.test: [C]}}
    - {reach: [B, C], within: 2.1}

all active, and two names swap addresses:
  masters: [a.test, b.test]
  policy: all
  dns: {a.test: [A], b.test: [B]}
  steps:
    - {reach: [A, B], within: 0.05}
    - {dns: {a.test: [B], b.test: [A]}}
    - {wait: 3}
    - {stay: [A, B], for: 5}

all active follows SRV records:
  masters: [_salt._tcp.test]
  policy: all
  dns: {a.test: [A], b.test: [B], c.test: [C]}
  srv: {_salt._tcp.test: [[a.test, 10], [b.test, 20]]}
  steps:
    - {reach: [A, B], within: 0.05}
    - {srv: {_salt._tcp.test: [[b.test, 20]]}}
    - {reach: [B], within: 2.1}
    - {crash: C}
    - {srv: {_salt._tcp.test: [[c.test, 20]]}}
    - {stay: [B], for: 6}
    - {start: C}
    - {reach: [C], within: 6}

a new list keeps the link to a master that is still listed:
  masters: [A, B]
  steps:
    - {reach: [A], within: 0.05}
    - {list: [C, A]}
    - {stay: [A], for: 5}
    - {crash: A}
    - {reach: [C], within: 0.05}

a new list is connected to before the old link goes:
  masters: [A]
  options: {follow_dns: false}
  dns: {m.test: [B]}
  steps:
    - {reach: [A], within: 0.05}
    - {crash: B}
    - {list: [m.test]}
    - {stay: [A], for: 10}
    - {start: B}
    - {reach: [B], within: 3}
    - events: [connected A start, connected B new list, disconnected A new list]

a new list that is taken back moves nothing:
  masters: [A]
  steps:
    - {reach: [A], within: 0.05}
    - {slow: [B, 0.5]}
    - {list: [B]}
    - {stay: [A], for: 0.2}
    - {list: [A]}
    - {stay: [A], for: 5}

a master that has left the list is not dialled again:
  masters: [A]
  steps:
    - {slow: [A, 0.5]}
    - {wait: 0.2}
    - {list: [X]}
    - {stay: [], for: 10}
    - dials: {A: [1, 1]}

all active keeps one old link for each new master that is not there yet:
  masters: [A, B]
  policy: all
  steps:
    - {reach: [A, B], within: 0.05}
    - {crash: C}
    - {list: [A, C]}
    - {stay: [A, B], for: 5}
    - {start: C}
    - {reach: [A, C], within: 5}
    - {list: [C]}
    - {reach: [C], within: 0.05}
    - {list: [B, D]}
    - {reach: [B, D], within: 0.05}
