// Under node, nearly every sample is in step, churn or run.
function step(x) {
  for (let i = 0; i < 1000; i++) x = (x * 31 + i) | 0;
  return x;
}

function churn(x) {
  return [1, 2, 3, 4].map((n) => step(x + n)).reduce((a, b) => a ^ b);
}

function run(seconds) {
  let x = 1;
  for (const end = Date.now() + 1000 * seconds; Date.now() < end; ) {
    for (let i = 0; i < 100; i++) x = churn(x);
  }
  return x;
}

run(Number(process.argv[2]));
