-- A store as format 1 wrote it. Every later version must open it, so it never changes.

PRAGMA user_version = 1;
CREATE TABLE chunks (
    job    INTEGER NOT NULL,
    buffer INTEGER NOT NULL,
    tensor INTEGER NOT NULL,
    start  INTEGER NOT NULL,
    size   INTEGER NOT NULL,
    hash   BLOB NOT NULL,
    bytes  BLOB,
    UNIQUE (job, buffer, tensor, start)
) STRICT;
INSERT INTO "chunks" VALUES(6,0,-2,0,16,X'4C6343D67F36FAD1677F2F455CFCC6A7BC3FEC6E63522D18C4A183D0A106EC95',X'01010101010101010101010101010101');
INSERT INTO "chunks" VALUES(6,2,-2,0,4,X'0D95A668B25A6660DBC593E85D8407122D38416DD2B7F6F79692A613ABCF0622',X'02020202');
INSERT INTO "chunks" VALUES(6,3,-2,0,4,X'C610E85212D0697CB161D4BA431BA603F273FEEE7DCB7927C9FF5D74AE6CBFA3',X'01000000');
INSERT INTO "chunks" VALUES(6,1,-1,8,8,X'59A894D637D2D257C055ABBF3588E48DBB5FBF49247F4DCA41DBB4761E848C22',X'0404040404040404');
INSERT INTO "chunks" VALUES(6,3,2,0,4,X'F03BF86F79D121CBFD774DEC4A65912E99F5F17C33852BBC45E819160E62B53B',X'02000000');
INSERT INTO "chunks" VALUES(5,0,-2,0,16,X'4C6343D67F36FAD1677F2F455CFCC6A7BC3FEC6E63522D18C4A183D0A106EC95',X'01010101010101010101010101010101');
INSERT INTO "chunks" VALUES(5,2,-2,0,4,X'0D95A668B25A6660DBC593E85D8407122D38416DD2B7F6F79692A613ABCF0622',X'02020202');
INSERT INTO "chunks" VALUES(5,3,-2,0,4,X'C610E85212D0697CB161D4BA431BA603F273FEEE7DCB7927C9FF5D74AE6CBFA3',X'01000000');
INSERT INTO "chunks" VALUES(4,1,-1,8,8,X'59A894D637D2D257C055ABBF3588E48DBB5FBF49247F4DCA41DBB4761E848C22',X'0404040404040404');
INSERT INTO "chunks" VALUES(4,1,-1,0,8,X'056236C597BFFFA04FC2238CC7ECF5F9D1DE8563BBC4C3D7F4A7B0E3D44A5B0C',X'0303030303030303');
INSERT INTO "chunks" VALUES(4,3,-1,0,4,X'F273102D33B910AB8B1EDA6E483BB587EC34372C3562CD9BFB68BCF8890BA9CD',X'07000000');
CREATE TABLE contributions (
    job         INTEGER NOT NULL,
    worker      INTEGER NOT NULL,
    device      INTEGER NOT NULL,
    worker_name TEXT NOT NULL,
    device_name TEXT NOT NULL,
    items       INTEGER NOT NULL,
    PRIMARY KEY (job, worker, device)
) STRICT, WITHOUT ROWID;
INSERT INTO "contributions" VALUES(6,-1,1,'ada','gpu',2);
CREATE TABLE holds (
    job  INTEGER NOT NULL,
    hash BLOB NOT NULL,
    PRIMARY KEY (job, hash)
) STRICT, WITHOUT ROWID;
CREATE TABLE jobs (
    seq      INTEGER PRIMARY KEY,
    id       INTEGER NOT NULL UNIQUE,
    spec     TEXT NOT NULL,
    plan     TEXT NOT NULL,
    revision INTEGER NOT NULL,
    ended    TEXT,
    ended_at INTEGER
) STRICT;
INSERT INTO "jobs" VALUES(1,-1,'{"program":{"name":"k.wgsl","source":"","entry":"main","overrides":{"k":0.1}},"grid":[4],"buffers":{"scale":{"shape":null,"input":true,"output":false},"xs":{"shape":[4],"input":true,"output":false},"ys":{"shape":null,"input":false,"output":true}},"task_size":2,"timeout":{"secs":600,"nanos":0}}','{"grid":[4,1,1],"workgroup_size":[1,1,1],"axis":0,"buffers":[{"name":"xs","uniform":false,"bytes":16,"rows":{"offset":0,"stride":4,"len":4},"shape":[4],"guessed":false,"input":true,"output":false,"role":{"Split":{"rows_per_item":1,"written":false}}},{"name":"ys","uniform":false,"bytes":16,"rows":{"offset":0,"stride":4,"len":4},"shape":[4],"guessed":true,"input":false,"output":true,"role":{"Split":{"rows_per_item":1,"written":true}}},{"name":"scale","uniform":false,"bytes":4,"rows":{"offset":0,"stride":0,"len":0},"shape":[],"guessed":false,"input":true,"output":false,"role":"Unused"},{"name":"total","uniform":false,"bytes":4,"rows":{"offset":0,"stride":0,"len":0},"shape":[],"guessed":false,"input":false,"output":false,"role":{"Reduce":[{"offset":0,"arrays":[{"len":1,"stride":4}],"op":"AddOrSubtract","signed":true},{"offset":0,"arrays":[{"len":1,"stride":4}],"op":"Min","signed":true},{"offset":0,"arrays":[{"len":1,"stride":4}],"op":"Max","signed":true},{"offset":0,"arrays":[{"len":1,"stride":4}],"op":"And","signed":true},{"offset":0,"arrays":[{"len":1,"stride":4}],"op":"Or","signed":true},{"offset":0,"arrays":[{"len":1,"stride":4}],"op":"Xor","signed":true}]}}],"kernel_needs":{"features":{"f16":false,"subgroups":false},"limits":{"storage_buffers":3,"uniform_buffers":1,"storage_bytes":0,"uniform_bytes":0,"workgroup_bytes":0,"workgroup_invocations":1,"workgroup_size":[1,1,1]},"memory_bytes":0},"notices":[]}',0,NULL,NULL);
INSERT INTO "jobs" VALUES(2,6,'{"program":{"name":"k.wgsl","source":"","entry":null,"overrides":{}},"grid":null,"buffers":{"scale":{"shape":null,"input":true,"output":false},"total":{"shape":null,"input":true,"output":true},"xs":{"shape":[4],"input":true,"output":false},"ys":{"shape":null,"input":false,"output":true}},"task_size":null,"timeout":{"secs":600,"nanos":0}}','{"grid":[4,1,1],"workgroup_size":[1,1,1],"axis":0,"buffers":[{"name":"xs","uniform":false,"bytes":16,"rows":{"offset":0,"stride":4,"len":4},"shape":[4],"guessed":false,"input":true,"output":false,"role":"Shared"},{"name":"ys","uniform":false,"bytes":16,"rows":{"offset":0,"stride":4,"len":4},"shape":[4],"guessed":true,"input":false,"output":true,"role":{"Split":{"rows_per_item":1,"written":true}}},{"name":"scale","uniform":false,"bytes":4,"rows":{"offset":0,"stride":0,"len":0},"shape":[],"guessed":false,"input":true,"output":false,"role":"Shared"},{"name":"total","uniform":false,"bytes":4,"rows":{"offset":0,"stride":0,"len":0},"shape":[],"guessed":false,"input":true,"output":true,"role":{"Reduce":[{"offset":0,"arrays":[],"op":"Add","signed":false}]}}],"kernel_needs":{"features":{"f16":false,"subgroups":false},"limits":{"storage_buffers":4,"uniform_buffers":1,"storage_bytes":0,"uniform_bytes":0,"workgroup_bytes":0,"workgroup_invocations":1,"workgroup_size":[1,1,1]},"memory_bytes":0},"notices":[]}',1,NULL,NULL);
INSERT INTO "jobs" VALUES(3,5,'{"program":{"name":"k.wgsl","source":"","entry":null,"overrides":{}},"grid":null,"buffers":{"scale":{"shape":null,"input":true,"output":false},"total":{"shape":null,"input":true,"output":true},"xs":{"shape":[4],"input":true,"output":false},"ys":{"shape":null,"input":false,"output":true}},"task_size":null,"timeout":{"secs":600,"nanos":0}}','{"grid":[4,1,1],"workgroup_size":[1,1,1],"axis":null,"buffers":[{"name":"xs","uniform":false,"bytes":16,"rows":{"offset":0,"stride":4,"len":4},"shape":[4],"guessed":false,"input":true,"output":false,"role":"Shared"},{"name":"ys","uniform":false,"bytes":16,"rows":{"offset":0,"stride":4,"len":4},"shape":[4],"guessed":true,"input":false,"output":true,"role":"Whole"},{"name":"scale","uniform":false,"bytes":4,"rows":{"offset":0,"stride":0,"len":0},"shape":[],"guessed":false,"input":true,"output":false,"role":"Shared"},{"name":"total","uniform":false,"bytes":4,"rows":{"offset":0,"stride":0,"len":0},"shape":[],"guessed":false,"input":true,"output":true,"role":"Whole"}],"kernel_needs":{"features":{"f16":false,"subgroups":false},"limits":{"storage_buffers":4,"uniform_buffers":1,"storage_bytes":0,"uniform_bytes":0,"workgroup_bytes":0,"workgroup_invocations":1,"workgroup_size":[1,1,1]},"memory_bytes":0},"notices":["k.wgsl:9: `ys` is written, and used outside a task''s rows, so the job runs in one piece"]}',1,NULL,NULL);
INSERT INTO "jobs" VALUES(4,4,'{"program":{"name":"k.wgsl","source":"","entry":null,"overrides":{}},"grid":null,"buffers":{"scale":{"shape":null,"input":true,"output":false},"total":{"shape":null,"input":true,"output":true},"xs":{"shape":[4],"input":true,"output":false},"ys":{"shape":null,"input":false,"output":true}},"task_size":null,"timeout":{"secs":600,"nanos":0}}','{"grid":[4,1,1],"workgroup_size":[1,1,1],"axis":0,"buffers":[{"name":"xs","uniform":false,"bytes":16,"rows":{"offset":0,"stride":4,"len":4},"shape":[4],"guessed":false,"input":true,"output":false,"role":{"Split":{"rows_per_item":1,"written":false}}},{"name":"ys","uniform":false,"bytes":16,"rows":{"offset":0,"stride":4,"len":4},"shape":[4],"guessed":true,"input":false,"output":true,"role":{"Split":{"rows_per_item":1,"written":true}}},{"name":"scale","uniform":false,"bytes":4,"rows":{"offset":0,"stride":0,"len":0},"shape":[],"guessed":false,"input":true,"output":false,"role":"Shared"},{"name":"total","uniform":false,"bytes":4,"rows":{"offset":0,"stride":0,"len":0},"shape":[],"guessed":false,"input":true,"output":true,"role":{"Reduce":[{"offset":0,"arrays":[],"op":"Add","signed":false}]}}],"kernel_needs":{"features":{"f16":false,"subgroups":false},"limits":{"storage_buffers":4,"uniform_buffers":1,"storage_bytes":0,"uniform_bytes":0,"workgroup_bytes":0,"workgroup_invocations":1,"workgroup_size":[1,1,1]},"memory_bytes":0},"notices":[]}',0,'{"status":{"job":4,"items":4,"done":4,"notices":[],"phase":{"Ended":{"Done":{"tasks":2,"workers":[{"name":"ada","device":"gpu","items":4}]}}}},"outputs":[0,16,0,4]}',1798898447);
INSERT INTO "jobs" VALUES(5,3,'{"program":{"name":"k.wgsl","source":"","entry":null,"overrides":{}},"grid":null,"buffers":{"scale":{"shape":null,"input":true,"output":false},"total":{"shape":null,"input":true,"output":true},"xs":{"shape":[4],"input":true,"output":false},"ys":{"shape":null,"input":false,"output":true}},"task_size":null,"timeout":{"secs":600,"nanos":0}}','{"grid":[4,1,1],"workgroup_size":[1,1,1],"axis":0,"buffers":[{"name":"xs","uniform":false,"bytes":16,"rows":{"offset":0,"stride":4,"len":4},"shape":[4],"guessed":false,"input":true,"output":false,"role":{"Split":{"rows_per_item":1,"written":false}}},{"name":"ys","uniform":false,"bytes":16,"rows":{"offset":0,"stride":4,"len":4},"shape":[4],"guessed":true,"input":false,"output":true,"role":{"Split":{"rows_per_item":1,"written":true}}},{"name":"scale","uniform":false,"bytes":4,"rows":{"offset":0,"stride":0,"len":0},"shape":[],"guessed":false,"input":true,"output":false,"role":"Shared"},{"name":"total","uniform":false,"bytes":4,"rows":{"offset":0,"stride":0,"len":0},"shape":[],"guessed":false,"input":true,"output":true,"role":{"Reduce":[{"offset":0,"arrays":[],"op":"Add","signed":false}]}}],"kernel_needs":{"features":{"f16":false,"subgroups":false},"limits":{"storage_buffers":4,"uniform_buffers":1,"storage_bytes":0,"uniform_bytes":0,"workgroup_bytes":0,"workgroup_invocations":1,"workgroup_size":[1,1,1]},"memory_bytes":0},"notices":[]}',0,'{"status":{"job":3,"items":4,"done":4,"notices":[],"phase":{"Ended":{"Failed":"it broke"}}},"outputs":[]}',1798898447);
INSERT INTO "jobs" VALUES(6,2,'{"program":{"name":"k.wgsl","source":"","entry":null,"overrides":{}},"grid":null,"buffers":{"scale":{"shape":null,"input":true,"output":false},"total":{"shape":null,"input":true,"output":true},"xs":{"shape":[4],"input":true,"output":false},"ys":{"shape":null,"input":false,"output":true}},"task_size":null,"timeout":{"secs":600,"nanos":0}}','{"grid":[4,1,1],"workgroup_size":[1,1,1],"axis":0,"buffers":[{"name":"xs","uniform":false,"bytes":16,"rows":{"offset":0,"stride":4,"len":4},"shape":[4],"guessed":false,"input":true,"output":false,"role":{"Split":{"rows_per_item":1,"written":false}}},{"name":"ys","uniform":false,"bytes":16,"rows":{"offset":0,"stride":4,"len":4},"shape":[4],"guessed":true,"input":false,"output":true,"role":{"Split":{"rows_per_item":1,"written":true}}},{"name":"scale","uniform":false,"bytes":4,"rows":{"offset":0,"stride":0,"len":0},"shape":[],"guessed":false,"input":true,"output":false,"role":"Shared"},{"name":"total","uniform":false,"bytes":4,"rows":{"offset":0,"stride":0,"len":0},"shape":[],"guessed":false,"input":true,"output":true,"role":{"Reduce":[{"offset":0,"arrays":[],"op":"Add","signed":false}]}}],"kernel_needs":{"features":{"f16":false,"subgroups":false},"limits":{"storage_buffers":4,"uniform_buffers":1,"storage_bytes":0,"uniform_bytes":0,"workgroup_bytes":0,"workgroup_invocations":1,"workgroup_size":[1,1,1]},"memory_bytes":0},"notices":[]}',0,'{"status":{"job":2,"items":4,"done":4,"notices":[],"phase":{"Ended":"Cancelled"}},"outputs":[]}',1798898447);
CREATE TABLE tasks (
    job    INTEGER NOT NULL,
    first  INTEGER NOT NULL,
    past   INTEGER NOT NULL,
    worker INTEGER NOT NULL,
    PRIMARY KEY (job, first)
) STRICT, WITHOUT ROWID;
INSERT INTO "tasks" VALUES(6,2,4,-1);
CREATE INDEX holds_by_hash ON holds (hash);
