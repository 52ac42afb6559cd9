BEGIN TRANSACTION;
CREATE TABLE openai_batch_answers (
	uri TEXT NOT NULL, 
	service TEXT NOT NULL, 
	created_at DOUBLE, 
	data TEXT NOT NULL, 
	PRIMARY KEY (uri)
);
INSERT INTO "openai_batch_answers" VALUES('@WORKSPACE@/answers/abcd670c4a9cc394.arrow','@SERVICE@',1.76722575748689723017e+09,'{"uri":"@WORKSPACE@/answers/abcd670c4a9cc394.arrow","service":"@SERVICE@","url":"/v1/chat/completions","model":"gpt-4o-mini","shape":"d4360b2980446132","created_at":1767225757.4868972,"rows":2}');
CREATE TABLE openai_batch_jobs (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	state TEXT NOT NULL, 
	dag_id TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	created_at DOUBLE, 
	data TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "openai_batch_jobs" VALUES('edadb36487b3c74f','job','running','','',1767225600.0,'{"id":"edadb36487b3c74f","name":"job","workspace":"@WORKSPACE@","options":{"key":["id"],"max_requests_per_shard":3,"max_batches_in_flight":2,"max_cost":1.0,"reuse_answers":true},"revision":{"id":"3c5cd387a503370c","fingerprint":"703e68c0e6153cde","snapshot":"revisions/3c5cd387a503370c/snapshot.arrow","shape":{"urls":["/v1/chat/completions"],"schema":{"type":"object","properties":{"team":{"type":"string"}},"required":["team"],"additionalProperties":false},"tool_calls":false,"many_inputs":false},"models":["gpt-4o-mini"],"rates":{"gpt-4o-mini":{"tiers":[{"above":0,"input":0.075,"cached":0.0375,"output":0.3,"cache_write":0.075}]}},"output_tokens":20,"estimate":0.00013319999999999999,"earlier_shapes":{},"carried":{},"duplicates":null,"key":["id"],"prefix":"","cuts":false},"plan":{"rows":12,"requests":12,"shards":4,"input_tokens":816,"estimated_cost":0.00013319999999999999,"cost_ceiling":0.00020520000000000003},"service":"@SERVICE@","account":"@SERVICE@","state":"running","created_at":1767225600.0,"started_at":1767225600.0,"moved_at":1767225757.4868972,"taken_at":1767225600.0,"shards":4,"committed":true,"whole":true,"fresh":true,"deletes_output":true,"retries":true,"validated":["gpt-4o-mini"],"due_at":0.0,"settled":2,"note":"Waiting for batches (2 in progress); one of its 2 batches to end (`max_batches_in_flight`).","usage":{"requests":2,"input_tokens":98,"output_tokens":20,"cost":0.00001335,"at_risk":0.0,"saved_by_caching":0.0,"batches":1},"trial":{"good":2}}');
CREATE TABLE openai_batch_lanes (
	account TEXT NOT NULL, 
	model TEXT NOT NULL, 
	data TEXT NOT NULL, 
	PRIMARY KEY (account, model)
);
INSERT INTO "openai_batch_lanes" VALUES('@SERVICE@','gpt-4o-mini','{"account":"@SERVICE@","model":"gpt-4o-mini","moved_at":1767225757.4868972,"batch_seconds":157.48689723014832}');
INSERT INTO "openai_batch_lanes" VALUES('@SERVICE@','','{"account":"@SERVICE@","model":"","creations":{"29453760":2,"29453762":1}}');
CREATE TABLE openai_batch_shards (
	id TEXT NOT NULL, 
	job_id TEXT NOT NULL, 
	chore TEXT NOT NULL, 
	account TEXT NOT NULL, 
	model TEXT NOT NULL, 
	purse TEXT NOT NULL, 
	number INTEGER, 
	position INTEGER, 
	holding BOOLEAN, 
	charge DOUBLE, 
	last_active_at DOUBLE, 
	data TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "openai_batch_shards" VALUES('39ec0f20c8c8c1db','edadb36487b3c74f','delete_input','@SERVICE@','gpt-4o-mini','@@SERVICE@',1,1,0,1.335e-05,1.76722575748689723017e+09,'{"id":"39ec0f20c8c8c1db","job_id":"edadb36487b3c74f","revision":"3c5cd387a503370c","path":"revisions/3c5cd387a503370c/39ec0f20c8c8c1db","url":"/v1/chat/completions","model":"gpt-4o-mini","state":"collected","number":1,"position":1,"root":true,"requests":3,"tokens":204,"size":1431,"wanted":3,"counted":"3c5cd387a503370c","estimate":0.000033299999999999996,"ceiling":0.00005130000000000001,"dearest":0.000017100000000000002,"account":"@SERVICE@","purse":"@@SERVICE@","reserved_at":1767225600.0,"uploads":1,"file_id":"file-09c063ffde8523ae8d693a","file_created_at":1767225600,"creates":1,"intent_at":1767225600.0,"batch_id":"batch_9096e23a8854dc0d2beeb25abe1f5e14","status":"completed","rows_done":3,"output_file_id":"file-b6a701749341a3dceed103","error_file_id":"file-f334e0c6aa97e570bc7903","created_at":1767225600.0,"ended_at":1767225757.4868972,"due_at":0.0,"polled_at":1767225757.4868972,"results":"results/39ec0f20c8c8c1db-be80403ed6fdbab8.results","results_size":450,"downloads":["results/39ec0f20c8c8c1db-be80403ed6fdbab8.output.jsonl","results/39ec0f20c8c8c1db-be80403ed6fdbab8.errors.jsonl"],"billed_tokens":[98,0,20],"cost":0.00001335,"at_risk":0.0,"answered":2,"fates":{"retry":1}}');
INSERT INTO "openai_batch_shards" VALUES('b1a528fe12b443c1','edadb36487b3c74f','watch','@SERVICE@','gpt-4o-mini','@@SERVICE@',2,2,1,5.13000000000000068878e-05,NULL,'{"id":"b1a528fe12b443c1","job_id":"edadb36487b3c74f","revision":"3c5cd387a503370c","path":"revisions/3c5cd387a503370c/b1a528fe12b443c1","url":"/v1/chat/completions","model":"gpt-4o-mini","state":"created","number":2,"position":2,"root":true,"requests":3,"tokens":204,"size":1431,"wanted":3,"counted":"3c5cd387a503370c","estimate":0.000033299999999999996,"ceiling":0.00005130000000000001,"dearest":0.000017100000000000002,"account":"@SERVICE@","purse":"@@SERVICE@","holding":true,"reserved_at":1767225627.951684,"uploads":1,"file_id":"file-c07e8c83e09c7b1e9d7690","file_created_at":1767225627,"creates":1,"intent_at":1767225627.951684,"batch_id":"batch_780f43ed624998df511d254ee8d8b50b","status":"in_progress","created_at":1767225627.951684,"due_at":1767225784.8406217,"polled_at":1767225727.6436522,"polls":2}');
INSERT INTO "openai_batch_shards" VALUES('835720e87ba1f3f1','edadb36487b3c74f','watch','@SERVICE@','gpt-4o-mini','@@SERVICE@',3,3,1,5.13000000000000068878e-05,NULL,'{"id":"835720e87ba1f3f1","job_id":"edadb36487b3c74f","revision":"3c5cd387a503370c","path":"revisions/3c5cd387a503370c/835720e87ba1f3f1","url":"/v1/chat/completions","model":"gpt-4o-mini","state":"creating","number":3,"position":3,"root":true,"requests":3,"tokens":204,"size":1431,"wanted":3,"counted":"3c5cd387a503370c","estimate":0.000033299999999999996,"ceiling":0.00005130000000000001,"dearest":0.000017100000000000002,"account":"@SERVICE@","purse":"@@SERVICE@","holding":true,"reserved_at":1767225757.4868972,"uploads":1,"file_id":"file-77632e4c8db87fc62fd33c","file_created_at":1767225757,"creates":1,"intent_at":1767225757.4868972,"due_at":1767225787.4868972,"polled_at":1767225757.4868972}');
INSERT INTO "openai_batch_shards" VALUES('7939729f977d6140','edadb36487b3c74f','send','','gpt-4o-mini','',4,4,0,0.0,NULL,'{"id":"7939729f977d6140","job_id":"edadb36487b3c74f","revision":"3c5cd387a503370c","path":"revisions/3c5cd387a503370c/7939729f977d6140","url":"/v1/chat/completions","model":"gpt-4o-mini","number":4,"position":4,"root":true,"requests":3,"tokens":204,"size":1433,"wanted":3,"counted":"3c5cd387a503370c","estimate":0.000033299999999999996,"ceiling":0.00005130000000000001,"dearest":0.000017100000000000002}');
CREATE TABLE openai_batch_store (
	id TEXT NOT NULL, 
	format INTEGER, 
	PRIMARY KEY (id)
);
INSERT INTO "openai_batch_store" VALUES('039548768a8044a08c7dada6dd50e27b',1);
CREATE TABLE openai_batch_waiters (
	account TEXT NOT NULL, 
	model TEXT NOT NULL, 
	job_id TEXT NOT NULL, 
	data TEXT NOT NULL, 
	PRIMARY KEY (account, model, job_id)
);
CREATE INDEX openai_batch_jobs_run ON openai_batch_jobs (dag_id, run_id);
CREATE INDEX openai_batch_jobs_created ON openai_batch_jobs (created_at);
CREATE INDEX openai_batch_jobs_name ON openai_batch_jobs (name);
CREATE INDEX openai_batch_shards_lane ON openai_batch_shards (account, model, holding);
CREATE INDEX openai_batch_shards_purse ON openai_batch_shards (purse, last_active_at);
CREATE INDEX openai_batch_shards_chore ON openai_batch_shards (job_id, chore, model, position, number);
COMMIT;
