-- The count and total of live deals, from a pipeline with format = "json".

-- After compaction, the first event of a key may be an update whose `before` this job never saw.
-- With this setting and the primary key, Flink retracts only rows that it has counted.
SET 'table.exec.source.cdc-events-duplicate' = 'true';

CREATE TABLE deals_all (
  `_id` STRING,
  `_archived` BOOLEAN,
  `_merged` BOOLEAN,
  amount DECIMAL(38, 9),
  PRIMARY KEY (`_id`) NOT ENFORCED
) WITH (
  'connector' = 'kafka',
  'topic' = 'hubspot.deals',
  'properties.bootstrap.servers' = 'localhost:9092',
  'properties.isolation.level' = 'read_committed',
  'scan.startup.mode' = 'earliest-offset',
  'format' = 'debezium-json'
);

-- Archiving and merging are updates that set a flag, so filter on both.
SELECT COUNT(*) AS deals, CAST(SUM(amount) AS DECIMAL(38, 2)) AS total
FROM deals_all
WHERE NOT `_archived` AND NOT `_merged`;
