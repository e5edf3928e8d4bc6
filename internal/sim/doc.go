// Package sim runs the production replication and transport code on a fake
// clock, network and disks. From a seed it draws pools, a workload and faults,
// checks the promises of docs/replication.md, then stops the faults and demands
// identical copies. It uses only the public API of the code that it checks.
//
// A world has storage hosts, gateways and pools. A host keeps a store of each
// pool, and a gateway has an attachment to each pool that it has opened. Each pool
// has an oracle, which judges what its attachments read. schedule.go is the script
// of a run, and the place to start reading.
package sim
