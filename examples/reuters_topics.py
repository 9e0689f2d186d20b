"""Topics in 395 Reuters stories of the 1990s, from the `lda` package, with nothing tuned."""

from pathlib import Path

import lda.datasets
import matplotlib.pyplot as plt
import numpy as np

import sgmc

TOPICS, WORDS = 12, 8
counts, vocabulary = lda.datasets.load_reuters(), lda.datasets.load_reuters_vocab()
titles = np.array(lda.datasets.load_reuters_titles())
held_out = np.arange(len(counts)) % 5 == 0

# A short run is enough for the topics. The default length pins down their spread too.
model = sgmc.LDA(counts[~held_out], TOPICS, vocabulary=vocabulary)
trace = sgmc.sample(model, draws=50, warmup=20, chains=2, seed=0)
print(trace.summary())
print(f"\nHeld-out perplexity {trace.perplexity(counts[held_out]):.0f}\n")

top_words = trace.top_words(WORDS)
for title, shares in zip(titles[held_out], trace.predict(counts[held_out][:6]), strict=False):
    k = shares.argmax()
    print(f"{title[:70]:72}{shares[k]:.0%} {' '.join(top_words[k][:3])}")

# Each topic's likeliest words, with one posterior sd either side.
means, sds = trace.topics(), trace.sd().reshape(TOPICS, -1)
figure, axes = plt.subplots(3, 4, figsize=(12, 7), sharex=True)
for k, axis in enumerate(axes.flat):
    top = np.argsort(-means[k], kind="stable")[:WORDS]
    axis.barh(top_words[k], means[k, top], xerr=sds[k, top], alpha=0.7)
    axis.set(title=f"topic {k}", ylim=(WORDS - 0.4, -0.6))
figure.supxlabel("probability of the word, with one posterior sd either side")
figure.subplots_adjust(left=0.1, right=0.98, top=0.95, bottom=0.09, wspace=0.6, hspace=0.25)
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/reuters_topics.png", dpi=120)
print("\nSaved figures/reuters_topics.png")
