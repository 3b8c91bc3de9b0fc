<?php
// Counts a job in the files that tally.py reads. PHP cannot map a file, so it appends a byte.

function tick(): void
{
    static $file;
    if (!$file) {
        $folder = getenv('BENCH_TALLY');
        file_put_contents("$folder/" . getmypid() . '.count', pack('dd', 0, hrtime(true) / 1e9));
        $file = fopen("$folder/commands", 'a');
    }
    fwrite($file, '.');
}
