-- Fills a table, indexes it and groups it. SQLite allocates often for this.
CREATE TABLE numbers (remainder INTEGER, square TEXT);
WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 600000)
INSERT INTO numbers SELECT n * 7919 % 100003, hex(n * n) FROM counter;
CREATE INDEX by_square ON numbers (square);
SELECT count(DISTINCT square), sum(remainder) FROM numbers;
SELECT remainder % 10, count(*), max(square) FROM numbers GROUP BY 1;
