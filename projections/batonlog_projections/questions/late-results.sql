-- What did former holders deliver too late?
FROM late_results ORDER BY seq DESC
