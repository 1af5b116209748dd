-- The tables that queries written for Nsight Systems expect, then those of jtrace's own.
-- Each name is an id in StringIds. `end` is NULL for a mark, and for whatever never ended.
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE ThreadNames (nameId INTEGER, priority INTEGER, globalTid INTEGER);
CREATE TABLE PROCESSES (globalPid INTEGER, pid INTEGER, name TEXT, command TEXT, host TEXT, rank INTEGER);
CREATE TABLE OSRT_API (
    start INTEGER, end INTEGER, eventClass INTEGER, globalTid INTEGER, nameId INTEGER, returnValue INTEGER,
    nestingLevel INTEGER, callchainId INTEGER, fileId INTEGER, errno INTEGER
);
CREATE TABLE OSRT_CALLCHAINS (
    id INTEGER, symbol INTEGER, module INTEGER, stackDepth INTEGER, file INTEGER, line INTEGER,
    PRIMARY KEY (id, stackDepth)
);
CREATE TABLE NVTX_EVENTS (
    start INTEGER, end INTEGER, eventType INTEGER, rangeId INTEGER, category INTEGER, color INTEGER, text TEXT,
    textId INTEGER, globalTid INTEGER, endGlobalTid INTEGER, domainId INTEGER, int64Value INTEGER,
    doubleValue REAL
);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (
    start INTEGER, end INTEGER, eventClass INTEGER, globalTid INTEGER, correlationId INTEGER, nameId INTEGER,
    returnValue INTEGER, callchainId INTEGER
);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (
    start INTEGER, end INTEGER, deviceId INTEGER, contextId INTEGER, streamId INTEGER, correlationId INTEGER,
    globalPid INTEGER, demangledName INTEGER, shortName INTEGER, mangledName INTEGER,
    registersPerThread INTEGER, gridX INTEGER, gridY INTEGER, gridZ INTEGER, blockX INTEGER, blockY INTEGER,
    blockZ INTEGER, staticSharedMemory INTEGER, dynamicSharedMemory INTEGER
);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (
    start INTEGER, end INTEGER, deviceId INTEGER, contextId INTEGER, streamId INTEGER, correlationId INTEGER,
    globalPid INTEGER, bytes INTEGER, copyKind INTEGER, srcKind INTEGER, dstKind INTEGER
);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMSET (
    start INTEGER, end INTEGER, deviceId INTEGER, contextId INTEGER, streamId INTEGER, correlationId INTEGER,
    globalPid INTEGER, bytes INTEGER
);
CREATE TABLE JTRACE_CALLS (
    start INTEGER, end INTEGER, domainId INTEGER, globalTid INTEGER, nameId INTEGER, returnValue INTEGER,
    isRecursive INTEGER, callchainId INTEGER, nestedNs INTEGER, netNs INTEGER
);
CREATE TABLE JTRACE_SAMPLES (
    end INTEGER, globalTid INTEGER, callchainId INTEGER, callId INTEGER, cpuNs INTEGER, waitNs INTEGER,
    idleNs INTEGER
);
CREATE TABLE JTRACE_RESIDENT (time INTEGER, globalPid INTEGER, bytes INTEGER, anonymousBytes INTEGER);
-- `bytes` is the estimate that a sampled block stands for, and is negative as it is freed.
CREATE TABLE JTRACE_ALLOCATIONS (
    time INTEGER, globalTid INTEGER, callchainId INTEGER, kindId INTEGER, bytes INTEGER, blockBytes INTEGER
);
